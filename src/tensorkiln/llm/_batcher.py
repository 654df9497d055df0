"""In-flight batching: requests join and leave between steps, and share one cache of pages.

There is no thread of its own. Whoever waits for a result runs steps, for everyone, while the others sleep.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence

from tensorkiln.base.dtypes import Array
from tensorkiln.llm._paging import PAGE, Chunk
from tensorkiln.llm._requests import InterruptedRequestError, Request

_PROMPT_TOKENS = 512  # in one step, so that a long prompt doesn't hold up those that are generating
MOST_RUNNING = 64


class Batcher:
    def __init__(self, run: Callable[[Sequence[Chunk]], Array], pages: int) -> None:
        self._run, self._pages = run, pages
        self._requests: list[Request] = []  # the oldest first; those that hold pages are running
        self._changed = threading.Condition()
        self._stepper: object = None  # the token of the call that is running a step
        self._start_afresh()

    def submit(self, request: Request) -> None:
        with self._changed:
            self._requests.append(request)

    def cancel(self, request: Request) -> None:
        """A finaliser may call it at any moment, so it only leaves a mark."""
        with self._changed:
            request.finish_reason = request.finish_reason or "cancelled"
            self._changed.notify_all()

    def census(self) -> tuple[int, int, int]:
        """How many requests are running and waiting, and how many pages the next step will find free."""
        with self._changed:
            held = [len(each.pages) for each in self._requests if each.finish_reason is None]
            return len(held) - held.count(0), held.count(0), self._pages - sum(held)

    def advance(self, until: Callable[[], bool]) -> None:
        me = object()
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: until() or self._stepper is None)
                    if until():
                        return
                    self._stepper = me
                    work = self._choose_work()
                if work:
                    self._step(work)
                with self._changed:
                    self._drop_finished()
                    self._changed.notify_all()
                    self._stepper = None
        except BaseException:  # Ctrl-C may come between any two lines, so the pages are dealt anew
            with self._changed:
                if self._stepper is me:
                    self._start_afresh()
                    self._stepper = None
                    self._changed.notify_all()
            raise

    def _start_afresh(self) -> None:
        self._free = list(reversed(range(self._pages)))  # the lowest first: untouched memory costs nothing
        for request in self._requests:
            request.pages, request.cached = [], 0

    def _choose_work(self) -> list[tuple[Request, Chunk]]:
        self._drop_finished()
        running = [each for each in self._requests if each.pages]
        # When the cache is full, the youngest request goes back to wait, and later works out its past again.
        while sum(map(_pages_lacking, running)) > len(self._free):
            self._release(running.pop())
        for request in running:
            self._supply(request)
        for request in self._requests[len(running) : MOST_RUNNING]:
            # A spare page for each that runs keeps a newcomer from being sent back at once.
            if _pages_lacking(request) + len(running) > len(self._free):
                break
            self._supply(request)
            running.append(request)
        work, budget = [], _PROMPT_TOKENS
        for request in running:
            pending = len(request.tokens) - request.cached
            if (count := pending) > 1:  # a lone token is generating, and never waits
                count = min(pending, budget)
                budget -= count
            if count:
                wanted = count if request.wants_all_logits else int(count == pending)
                tokens = request.tokens[request.cached : request.cached + count]
                work.append((request, Chunk(tokens, request.cached, request.pages, wanted)))
        return work

    def _step(self, work: list[tuple[Request, Chunk]]) -> None:
        try:
            logits = self._run([chunk for _, chunk in work])
        except Exception as error:
            if len(work) == 1:
                with self._changed:
                    work[0][0].fail(error)
                return
        else:
            self._hand_out(work, logits)
            return
        # A step can be repeated, as it writes the same keys again. Alone, only those at fault fail.
        for each in work:
            self._step([each])

    def _hand_out(self, work: list[tuple[Request, Chunk]], logits: Array) -> None:
        with self._changed:
            for request, chunk in work:
                own, logits = logits[: chunk.wanted], logits[chunk.wanted :]
                request.cached += len(chunk.tokens)
                try:
                    if chunk.wanted and request.finish_reason is None:
                        request.take(own)
                except Exception as error:
                    request.fail(error)
                except BaseException:  # its tokens and its text may no longer agree
                    request.fail(InterruptedRequestError("Ctrl-C came while this answer took a token"))
                    raise

    def _drop_finished(self) -> None:
        kept = []
        for request in self._requests:
            if request.finish_reason is None:
                kept.append(request)
            else:
                self._release(request)
        self._requests = kept

    def _supply(self, request: Request) -> None:
        request.pages += [self._free.pop() for _ in range(_pages_lacking(request))]

    def _release(self, request: Request) -> None:
        self._free += reversed(request.pages)
        request.pages, request.cached = [], 0


def _pages_lacking(request: Request) -> int:
    return -(-len(request.tokens) // PAGE) - len(request.pages)

"""In-flight batching: requests join and leave between steps, and share one cache of pages.

There is no thread of its own. Whoever waits for a result runs steps, for everyone, while the others sleep.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence

from tensorkiln.base.dtypes import Array
from tensorkiln.llm._paging import PAGE, Chunk
from tensorkiln.llm._requests import Request

_PROMPT_TOKENS = 512  # in one step, so that a long prompt doesn't hold up those that are generating
_MOST_RUNNING = 64


class Batcher:
    def __init__(self, run: Callable[[Sequence[Chunk]], Array], pages: int) -> None:
        self._run = run
        self._free = list(reversed(range(pages)))  # the lowest first, since untouched memory costs nothing
        self._waiting: deque[Request] = deque()
        self._running: list[Request] = []  # the oldest first
        self._changed, self._is_stepping = threading.Condition(), False

    def submit(self, request: Request) -> None:
        with self._changed:
            self._waiting.append(request)

    def cancel(self, request: Request) -> None:
        """A finaliser may call it at any moment, so it only leaves a mark."""
        with self._changed:
            request.finish_reason = request.finish_reason or "cancelled"
            self._changed.notify_all()

    def census(self) -> tuple[int, int, int]:
        """How many requests are running and waiting, and how many pages are free."""
        with self._changed:
            self._drop_finished()
            return len(self._running), len(self._waiting), len(self._free)

    def advance(self, until: Callable[[], bool]) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: until() or not self._is_stepping)
                if until():
                    return
                work = self._choose_work()
                self._is_stepping = True
            try:
                if work:
                    self._hand_out(work, self._run([chunk for _, chunk in work]))
            finally:
                with self._changed:
                    self._is_stepping = False
                    self._changed.notify_all()

    def _choose_work(self) -> list[tuple[Request, Chunk]]:
        self._drop_finished()
        # When the cache is full, the youngest request goes back to wait, and later works out its past again.
        while sum(map(_pages_lacking, self._running)) > len(self._free):
            self._waiting.appendleft(self._release(self._running.pop()))
        for request in self._running:
            self._supply(request)
        while self._waiting and len(self._running) < _MOST_RUNNING:
            # A spare page for each that runs keeps a newcomer from being sent back at once.
            if _pages_lacking(self._waiting[0]) + len(self._running) > len(self._free):
                break
            self._running.append(self._supply(self._waiting.popleft()))
        work, budget = [], _PROMPT_TOKENS
        for request in self._running:
            pending = len(request.tokens) - request.cached
            if count := 1 if pending == 1 else min(pending, budget):
                budget -= count * (pending > 1)
                wanted = count if request.wants_all_logits else int(count == pending)
                tokens = request.tokens[request.cached : request.cached + count]
                work.append((request, Chunk(tokens, request.cached, request.pages, wanted)))
        return work

    def _hand_out(self, work: list[tuple[Request, Chunk]], logits: Array) -> None:
        with self._changed:
            for request, chunk in work:
                own, logits = logits[: chunk.wanted], logits[chunk.wanted :]
                request.cached += len(chunk.tokens)
                if chunk.wanted and request.finish_reason is None:
                    request.take(own)
            self._drop_finished()

    def _drop_finished(self) -> None:
        running, self._running = self._running, []
        for request in running:
            (self._running.append if request.finish_reason is None else self._release)(request)
        self._waiting = deque(each for each in self._waiting if each.finish_reason is None)

    def _supply(self, request: Request) -> Request:
        request.pages += [self._free.pop() for _ in range(_pages_lacking(request))]
        return request

    def _release(self, request: Request) -> Request:
        self._free += reversed(request.pages)
        request.pages, request.cached = [], 0
        return request


def _pages_lacking(request: Request) -> int:
    return -(-len(request.tokens) // PAGE) - len(request.pages)

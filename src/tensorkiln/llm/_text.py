"""Between text and tokens: prompts, and an answer that arrives a token at a time."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path

from tokenizers import Tokenizer

from tensorkiln.base.errors import FileError, InvalidValueError, ModelError

_BROKEN = "\N{REPLACEMENT CHARACTER}"
_MOST_UNDECODED = 64  # tokens; so many without a whole character are no text, and waiting costs ever more


class Vocabulary:
    """A checkpoint with no tokenizer still takes and gives token ids."""

    def __init__(self, folder: Path) -> None:
        self._folder, self.tokenizer = folder, None
        if (path := folder / "tokenizer.json").exists():
            try:
                self.tokenizer = Tokenizer.from_file(str(path))
            except Exception as error:  # it raises nothing narrower
                raise ModelError(f"{path} can't be read: {error}") from None
            self.tokenizer.no_truncation()
            self.tokenizer.no_padding()

    def encode(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        if self.tokenizer is None:
            raise FileError(f"{self._folder} has no tokenizer.json, so a prompt must be token ids")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InvalidValueError(f"the prompt is not valid Unicode, at character {error.start}") from None
        return list(self.tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)


class _Decoder:
    """Gives each token's text as soon as its characters are whole.

    Tokens are decoded after one that went before, or a SentencePiece tokenizer would drop their leading
    space. That one is never a part of a character: byte fallback spoils a whole run of bytes for one stray
    byte. (So does the library's `DecodeStream`, which then raises, or repeats the end of the prompt.)
    """

    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int]) -> None:
        self._tokenizer, self._undecoded = tokenizer, list[int]()
        self._special = {id for id, token in tokenizer.get_added_tokens_decoder().items() if token.special}
        self._before = list(itertools.islice(filter(self._has_text, reversed(prompt)), 1))

    def add(self, token: int) -> str:
        if not self._has_text(token):
            return ""
        self._undecoded.append(token)
        if (text := self.rest()).endswith(_BROKEN) and len(self._undecoded) < _MOST_UNDECODED:
            return ""
        self._before, self._undecoded = [token], []
        return text

    def rest(self) -> str:
        if _BROKEN in (known := self._tokenizer.decode(self._before)):
            self._before = self._tokenizer.encode("a", add_special_tokens=False).ids[-1:]
            known = self._tokenizer.decode(self._before)
        return str(self._tokenizer.decode(self._before + self._undecoded)[len(known) :])

    def _has_text(self, token: int) -> bool:
        return token not in self._special and self._tokenizer.id_to_token(token) is not None


class Answer:
    """`text` only grows. It holds back half a character, and whatever may be the start of a stop string."""

    def __init__(self, tokenizer: Tokenizer | None, prompt: Sequence[int], stops: Sequence[str]) -> None:
        self.text, self._held, self._stops = "", "", stops
        self.stopped_by: str | None = None
        self._decoder = None if tokenizer is None else _Decoder(tokenizer, prompt)

    @property
    def has_stopped(self) -> bool:
        return self.stopped_by is not None

    def add(self, token: int) -> None:
        if self._decoder is not None:
            self._release(self._held + self._decoder.add(token))

    def finish(self) -> None:
        if self._decoder is not None and not self.has_stopped:
            self._release(self._held + self._decoder.rest())
            self.text += self._held

    def _release(self, text: str) -> None:
        if found := [(text.index(stop), stop) for stop in self._stops if stop in text]:
            start, self.stopped_by = min(found)
            self.text, self._held = self.text + text[:start], ""
            return
        open_ends = (at for at in range(len(text)) if any(stop.startswith(text[at:]) for stop in self._stops))
        safe = next(open_ends, len(text))
        self.text, self._held = self.text + text[:safe], text[safe:]

"""Between text and tokens: prompts, conversations, and an answer that arrives a token at a time."""

from __future__ import annotations

import datetime
import functools
import itertools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from tokenizers import Tokenizer

from tensorkiln.base.errors import Error, FileError, InvalidValueError, ModelError, UnsupportedError
from tensorkiln.llm._checkpoint import read_json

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

    def render_chat(self, messages: Sequence[Mapping[str, Any]]) -> str:
        import jinja2  # slow to import

        try:
            return self._template(messages=messages, add_generation_prompt=True, tools=None, documents=None)
        except Error:
            raise
        except (
            jinja2.TemplateError,
            TypeError,
            ValueError,
            LookupError,
            ArithmeticError,
            RecursionError,
        ) as error:
            raise InvalidValueError(f"the chat template failed on these messages: {error}") from None

    @functools.cached_property
    def _template(self) -> Callable[..., str]:
        """It is code from whoever made the checkpoint, so it runs in Jinja's sandbox."""
        import jinja2.sandbox

        settings = read_json(self._folder / "tokenizer_config.json")
        template, path = settings.get("chat_template"), self._folder / "chat_template.jinja"
        if isinstance(template, list):
            template = {each["name"]: each["template"] for each in template}.get("default")
        if not (template := path.read_text("utf-8-sig") if path.exists() else template):
            raise UnsupportedError("this model has no chat template: it only continues text")
        # transformers has a block of its own, `generation`, which only marks text for training.
        template = re.sub(r"({%[-+]?\s*(?:end)?)generation(\s*[-+]?%})", r"\1with\2", template)
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
        names = {
            name: token.get("content") if isinstance(token, dict) else token
            for source in (read_json(self._folder / "special_tokens_map.json"), settings)
            for name, token in source.items()
            if name.endswith("_token") and token is not None
        }
        names["raise_exception"] = _refuse
        names["strftime_now"] = lambda pattern: datetime.datetime.now().strftime(pattern)
        return sandbox.from_string(template, names).render


def _refuse(reason: str) -> NoReturn:
    raise InvalidValueError(f"the chat template refuses these messages: {reason}")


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

"""Between text and tokens: prompts, conversations, and an answer that arrives a token at a time."""

from __future__ import annotations

import datetime
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from tensorkiln.base.errors import FileError, InvalidValueError, ModelError, UnsupportedError
from tensorkiln.llm._checkpoint import read_json

_CONTEXT = 8  # a token's text may depend on those before it, as its leading space does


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
        """The template is code from whoever made the checkpoint, so it runs in Jinja's sandbox."""
        import jinja2.sandbox  # slow to import

        settings = read_json(self._folder / "tokenizer_config.json")
        template, path = settings.get("chat_template"), self._folder / "chat_template.jinja"
        if isinstance(template, list):
            template = {each["name"]: each["template"] for each in template}.get("default")
        if not (template := path.read_text("utf-8-sig") if path.exists() else template):
            raise UnsupportedError("this model has no chat template: it only continues text")
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = lambda value, indent=None: json.dumps(
            value, ensure_ascii=False, indent=indent
        )
        names = {
            name: token.get("content") if isinstance(token, dict) else token
            for name, token in settings.items()
            if name.endswith("_token")
        }
        names |= {"raise_exception": _refuse, "strftime_now": datetime.datetime.now().strftime}
        try:
            return sandbox.from_string(template).render(names, messages=messages, add_generation_prompt=True)
        except (jinja2.TemplateError, TypeError, ArithmeticError, RecursionError) as error:
            raise InvalidValueError(f"the chat template failed on these messages: {error}") from None


def _refuse(reason: str) -> NoReturn:
    raise InvalidValueError(f"the chat template refuses these messages: {reason}")


class Answer:
    """`text` only grows. It holds back half a character, and whatever may be the start of a stop string."""

    def __init__(self, tokenizer: Tokenizer | None, prompt: Sequence[int], stops: Sequence[str]) -> None:
        self.text, self.has_stopped = "", False
        self._tokenizer, self._stops, self._held = tokenizer, stops, ""
        self._stream, self._undecoded = DecodeStream(skip_special_tokens=True), list[int]()
        if tokenizer is not None:
            for token in prompt[-_CONTEXT:]:
                self._stream.step(tokenizer, token)

    def add(self, token: int) -> None:
        if self._tokenizer is None:
            return
        self._undecoded.append(token)
        if (piece := self._stream.step(self._tokenizer, token)) is not None:
            self._undecoded.clear()
            self._release(self._held + piece)

    def finish(self) -> None:
        if self._tokenizer is not None and not self.has_stopped:
            self._release(self._held + self._tokenizer.decode(self._undecoded))
            self.text += self._held

    def _release(self, text: str) -> None:
        if starts := [text.index(stop) for stop in self._stops if stop in text]:
            self.text, self._held, self.has_stopped = self.text + text[: min(starts)], "", True
            return
        open_ends = (at for at in range(len(text)) if any(stop.startswith(text[at:]) for stop in self._stops))
        safe = next(open_ends, len(text))
        self.text, self._held = self.text + text[:safe], text[safe:]

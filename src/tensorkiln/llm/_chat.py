"""A checkpoint's chat template, which turns a conversation into a prompt as transformers does."""

from __future__ import annotations

import datetime
import functools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from tensorkiln.base.errors import Error, InvalidValueError, ModelError, UnsupportedError
from tensorkiln.base.lazy import cached_property
from tensorkiln.llm._checkpoint import read_json

_OWN_FILE, _SETTINGS = "chat_template.jinja", "tokenizer_config.json"
# What Python's own operations raise when a template applies them to the wrong thing.
_MISTAKES = (TypeError, ValueError, LookupError, ArithmeticError, RecursionError)


class ChatTemplate:
    """It is read when first used, since Jinja is slow to import and a model can do without it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def render(self, messages: Sequence[Mapping[str, Any]]) -> str:
        import jinja2

        try:
            return self._compiled(messages=messages, add_generation_prompt=True, tools=None, documents=None)
        except Error:
            raise
        except (jinja2.TemplateError, *_MISTAKES) as error:
            raise InvalidValueError(f"the chat template failed on these messages: {error}") from None

    @cached_property
    def _compiled(self) -> Callable[..., str]:
        """It is code from whoever made the checkpoint, so it runs in Jinja's sandbox."""
        import jinja2.sandbox

        settings = read_json(self._folder / _SETTINGS)
        source, file = self._source(settings)
        # transformers has a block of its own, `generation`, which only marks text for training.
        source = re.sub(r"({%[-+]?\s*(?:end)?)generation(\s*[-+]?%})", r"\1with\2", source)
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
        names = {
            name: token.get("content") if isinstance(token, dict) else token
            for tokens in (read_json(self._folder / "special_tokens_map.json"), settings)
            for name, token in tokens.items()
            if name.endswith("_token") and token is not None
        }
        names["raise_exception"] = _refuse
        names["strftime_now"] = lambda pattern: datetime.datetime.now().strftime(pattern)
        try:
            return sandbox.from_string(source, names).render
        except jinja2.TemplateSyntaxError as error:
            raise ModelError(f"line {error.lineno} of the chat template in {file}: {error.message}") from None

    def _source(self, settings: Mapping[str, Any]) -> tuple[str, str]:
        """The template's text, and the name of the file that holds it."""
        if (path := self._folder / _OWN_FILE).exists():
            try:
                source, file = path.read_text("utf-8-sig"), _OWN_FILE
            except UnicodeDecodeError as error:
                raise ModelError(f"{_OWN_FILE} is not UTF-8: {error}") from None
            except OSError as error:
                raise ModelError(f"can't read {_OWN_FILE}: {error.strerror}") from None
        else:
            source, file = _default_template(settings.get("chat_template")), _SETTINGS
        if not source:
            raise UnsupportedError("this model has no chat template: it only continues text")
        return source, file


def _default_template(setting: object) -> str:
    match setting:
        case None | str():
            return setting or ""
        case list():
            for each in setting:
                match each:
                    case {"name": "default", "template": str(source)}:
                        return source
    raise ModelError(f"'chat_template' in {_SETTINGS} must be text, or list a template named 'default'")


def _refuse(reason: str) -> NoReturn:
    raise InvalidValueError(f"the chat template refuses these messages: {reason}")

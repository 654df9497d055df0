"""Generating text from language models. It needs the `llm` extra."""

from tensorkiln.llm._model import LLM
from tensorkiln.llm._requests import Completion, Generation

__all__ = ["LLM", "Completion", "Generation"]

"""Private. OpenAI's HTTP interface over an `LLM`."""

from tensorkiln.llm._extra import require

require("pydantic", "starlette", "uvicorn")

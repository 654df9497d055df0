"""Private. OpenAI's HTTP interface over an `LLM`."""

from tensorkiln.base.extras import require

require("pydantic", "starlette", "uvicorn", extra="llm", users="language models")

"""A profile as one HTML file that needs nothing else.

Names come from users' files. They reach the page only as JSON, and its script sets them only as text.
"""

from __future__ import annotations

import base64
import hashlib
from importlib import resources
from string import Template

from tensorkiln.tools.profiling import ProfileReport
from tensorkiln.tools.records import to_json


def html_page(report: ProfileReport) -> str:
    style, script = _part("page.css"), _part("page.js")
    return Template(_part("page.html")).substitute(
        policy=f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}",
        style=style,
        script=script,
        report=to_json(report).replace("<", r"\u003c"),  # or a name could end the element that holds it
    )


def _part(name: str) -> str:
    return (resources.files("tensorkiln.tools.profiling") / name).read_text("utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"

"""Saying what to install."""

from __future__ import annotations

import importlib.util

from tensorkiln.base.errors import Error


class MissingExtraError(Error, ModuleNotFoundError):
    """A package of one of the extras is not installed."""


def require(*modules: str, extra: str, users: str) -> None:
    """It imports none of them, since some are slow and not always needed."""
    if missing := [name for name in modules if importlib.util.find_spec(name) is None]:
        raise MissingExtraError(
            f"{users} need {', '.join(missing)}: pip install 'tensorkiln[{extra}]'", name=missing[0]
        )

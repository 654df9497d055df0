"""Checking an operator against a reference."""

from tensorkiln.testing.comparison import assert_close

__all__ = ["assert_close"]

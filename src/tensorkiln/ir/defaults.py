"""Inputs that have default values, as an ONNX input with an initializer does."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tensorkiln.base.dtypes import Array

if TYPE_CHECKING:
    from tensorkiln.ir.graph import Graph


@dataclass(frozen=True, eq=False)
class Defaults:
    """For a graph in which the defaults are constants: how to make one in which some are inputs."""

    graph: Graph  # the same model, with an input for each of the values
    values: Mapping[str, Array]
    fixed: tuple[str, ...]  # they decide the graph's structure, so they can't be overridden
    precision: str | None = None  # `graph` is yet to be converted to it

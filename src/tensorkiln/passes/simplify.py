"""The clean-up that other passes build on."""

from __future__ import annotations

from tensorkiln.ir import Graph
from tensorkiln.ir.rewrite import expand_composite, rewrite
from tensorkiln.passes import arithmetic, constants, views

RULES = (*constants.RULES, *views.RULES, *arithmetic.RULES)


def simplify(graph: Graph) -> Graph:
    return rewrite(graph, RULES)


def expand(graph: Graph) -> Graph:
    """Replace every composite with its body, which leaves only primitives."""
    return rewrite(graph, (expand_composite, *RULES))

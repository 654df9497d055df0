"""The text form of a graph, for people to read."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorkiln.ir.leaves import parameter

if TYPE_CHECKING:
    from tensorkiln.ir.graph import Graph
    from tensorkiln.ir.node import Node

_SHOWN_ELEMENTS = 8


def format_graph(graph: Graph, comment: Callable[[Node], str | None] = lambda node: None) -> str:
    names = {node: f"%{_quoted(node.attrs['name'])}" for node in graph.inputs}
    lines = [f"graph({', '.join(f'{names[node]}: {node.type}' for node in graph.inputs)}):"]
    for node in graph.nodes:
        if node.op is not parameter:
            names[node] = f"%{len(names) - len(graph.inputs)}"
            arguments = [names[arg] for arg in node.args]
            arguments += [
                f"{name}={_format_attribute(value)}" for name, value in node.attrs.items() if name != "bodies"
            ]
            note = f"  # {text}" if (text := comment(node)) else ""
            lines.append(f"  {names[node]}: {node.type} = {node.op.name}({', '.join(arguments)}){note}")
            lines += [
                f"    {line}"
                for body in node.attrs.get("bodies", ())
                for line in format_graph(body, comment).split("\n")
            ]
        lines += [
            f"  size {symbol} = {names[node]}" for symbol, source in graph._sizes.items() if source is node
        ]
    lines += [f"  check {check.condition}" for check in graph._checks]
    lines += [f"  update {names[old]} = {names[new]}" for old, new in graph.updates.items()]
    lines.append(
        f"  return {', '.join(f'{_quoted(name)}={names[node]}' for name, node in graph.outputs.items())}"
    )
    return "\n".join(lines)


def _quoted(name: str) -> str:
    return name if name.isidentifier() else repr(name)


def _format_attribute(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return str(value.tolist()) if value.size <= _SHOWN_ELEMENTS else "..."
    return value.name if isinstance(value, np.dtype) else repr(value)

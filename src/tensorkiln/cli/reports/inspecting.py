"""What `inspect` prints."""

from __future__ import annotations

import textwrap
from collections.abc import Container, Iterator, Mapping

from rich.filesize import decimal

from tensorkiln.cli.display import WIDTH, count, section, table
from tensorkiln.driver.origins import abridged
from tensorkiln.tools.inspection import Amount, Inspection, WeightTotals


def interface(
    inputs: Mapping[str, str], outputs: Mapping[str, str], updated: Container[str] = ()
) -> Iterator[str]:
    rows = [("input", name, each, "overwritten" * (name in updated)) for name, each in inputs.items()]
    return table(rows + [("output", name, each, "") for name, each in outputs.items()])


def inspection(found: Inspection) -> Iterator[str]:
    if engine := found.engine:
        yield f"engine file of format {engine.format}, from tensorkiln {engine.version}, for {engine.target}"
        yield f"loading it here {'uses its code' if engine.uses_saved_code else 'compiles it again'}"
    else:
        yield found.format
    heading = "Inputs and outputs" if found.compiles else "Inputs and outputs, as declared"
    yield from section(heading, _ends(found))
    yield from section("Limits", _limits(found))
    counts = ", ".join(f"{name}\0{number:,}" for name, number in found.operators.items())
    lines = (line.replace("\0", " ") for line in textwrap.wrap(counts, WIDTH))  # so that no pair is split
    yield from section(f"Operators: {sum(found.operators.values()):,}", lines)
    yield from section(f"Weights: {_amount(found.weights.total)}", _weights(found.weights))
    gaps = ([f"{gap.feature}:", *(f"  {place}" for place in gap.places)] for gap in found.unsupported)
    yield from section("Unsupported", (line for lines in gaps for line in lines))
    if found.compiles:
        yield from ("", "Everything in it is supported.")
    elif any(gap.places[0] in (found.refusal or "") for gap in found.unsupported):  # it is said above
        yield from ("", "It does not compile.")
    else:
        yield from section("It does not compile:", (found.refusal or "").split("\n"))


def _ends(found: Inspection) -> Iterator[str]:
    yield from interface(found.inputs, found.outputs, found.updated)
    if any("#" in each for each in found.outputs.values()):
        yield "A size with a # is worked out from the data, during the run."
    if found.defaults:
        yield f"A run may also override {count(len(found.defaults), 'weight')}, such as {found.defaults[0]}."


def _limits(found: Inspection) -> Iterator[str]:
    for limit in found.limits:
        yield limit.demand + "".join(f", inside {place}" for place in limit.within)
        yield from [f"  for {abridged(limit.nodes)}"] if limit.nodes else ()


def _amount(amount: Amount) -> str:
    return f"{count(amount.tensors, 'tensor')}, {count(amount.elements, 'element')}, {decimal(amount.nbytes)}"


def _weights(weights: WeightTotals) -> Iterator[str]:
    yield from table([(dtype, _amount(amount)) for dtype, amount in weights.by_dtype.items()])
    largest = [(f"  {x.dtype}{list(x.shape)}", decimal(x.nbytes), x.name) for x in weights.largest]
    yield from ["the largest:", *table(largest)] if largest else ()

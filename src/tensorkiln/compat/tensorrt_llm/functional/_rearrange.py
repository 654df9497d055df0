"""einops' `rearrange`: a reshape, a permutation and another reshape."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tensorkiln import ops
from tensorkiln.compat.tensorrt_llm._refusals import expect
from tensorkiln.compat.tensorrt_llm.functional._layer import layer, single, sizes
from tensorkiln.ir import Value
from tensorkiln.symbolic import Size, product

_AXIS = re.compile(r"\w+|\([\w\s]*\)")


@layer
def rearrange(inputs: Value | Sequence[Value], expression: str, **kwargs: Value | int) -> Value:
    """For example "b (h w) c -> b c h w" with `h=2`. A list of tensors is stacked first."""
    x = inputs if isinstance(inputs, Value) else ops.stack(inputs)
    expect(_AXIS.sub("", expression).strip() == "->", f"{expression!r} is not of the form 'a (b c) -> c b a'")
    source, result = map(_axes, expression.split("->"))
    before, after = ([name for axis in side for name in axis] for side in (source, result))
    expect(
        sorted(before) == sorted(after) == sorted(set(before)),
        f"each name must come once on each side of {expression!r}",
    )
    expect(len(source) == x.ndim, f"{expression!r} doesn't have one entry for each axis of {x.type}")
    expect(set(kwargs) <= set(before), f"{expression!r} doesn't have all of the names {list(kwargs)}")
    known: dict[str, Size] = {name: single(sizes(size, name), name) for name, size in kwargs.items()}
    for names, size in zip(source, x.shape, strict=True):
        unknown = [name for name in names if name not in known]
        expect(len(unknown) <= 1, f"give the sizes of all but one of {unknown}")
        if unknown:
            known[unknown[0]] = size // product(known[name] for name in names if name in known)
    x = ops.reshape(x, [known[name] for name in before])
    x = ops.permute_dims(x, [before.index(name) for name in after])
    return ops.reshape(x, [product(known[name] for name in names) for names in result])


def _axes(side: str) -> list[list[str]]:
    """The names that each axis is made of. A 1 adds nothing to its axis."""
    return [[name for name in re.findall(r"\w+", axis) if name != "1"] for axis in _AXIS.findall(side)]

"""What the forward pass saves for the backward pass, and in which layout."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import fx
from torch._functorch import config
from torch._functorch.partitioners import min_cut_rematerialization_partition, must_recompute
from torch.utils.checkpoint import CheckpointPolicy

from tensorkiln.frontends.torch.registry import find_converter

_ALIASES = (torch.ops.aten.alias.default, torch.ops.aten.detach.default)
_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}
# These spare Inductor's kernels. For ours, lifting them saves a quarter of the memory in the same time.
_BANS = (
    "ban_recompute_materialized_backward",
    "ban_recompute_used_far_apart",
    "ban_recompute_long_fusible_chains",
)
_WAS_CONTIGUOUS = "was_contiguous"  # in the meta of a node whose layout was changed


def split_joint_graph(joint: fx.GraphModule, inputs: Any, *, num_fwd_outputs: int, **options: Any) -> Any:
    """PyTorch's minimum cut recomputes elementwise work, which we fuse. Saved images stay channels-last."""
    for node in joint.graph.nodes:  # or PyTorch would replay its own generator in a checkpointed region
        if must_recompute(node) and torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            for saved in (node, *(user for user in node.users if user.target is operator.getitem)):
                saved.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    with config.patch(dict.fromkeys(_BANS, False)):
        forward, backward = min_cut_rematerialization_partition(
            joint, inputs, num_fwd_outputs=num_fwd_outputs, **options
        )
    if not forward.graph.find_nodes(op="call_function", target=torch.ops.aten.convolution.default):
        return forward, backward
    outputs: Any = forward.graph.output_node().args[0]
    received = {node.name: node for node in backward.graph.find_nodes(op="placeholder")}
    for made in set(outputs[num_fwd_outputs:]) - set(outputs[:num_fwd_outputs]):
        if (twin := received.get(made.name)) is not None:
            prefer_channels_last(made, twin)
    return forward, backward


def prefer_channels_last(made: Any, *twins: fx.Node) -> None:
    """Lay out an image that only engines write and read. `twins` stand for it in other graphs."""
    example = made.meta.get("val")
    if not isinstance(example, torch.Tensor) or example.ndim not in _FORMATS or not example.is_contiguous():
        return
    maker = made.args[0] if made.target is operator.getitem else made
    users = [user for node in (made, *twins) for user in node.users]
    if maker.target not in _ALIASES and all(map(_ignores_strides, [maker, *users])):
        with example.fake_mode:  # type: ignore[attr-defined]
            channels_last = torch.empty_like(example, memory_format=_FORMATS[example.ndim])
        for node in (made, *twins):
            node.meta = node.meta | {"val": channels_last, _WAS_CONTIGUOUS: True}


def as_traced(node: fx.Node, argument: Any) -> Any:
    """For PyTorch, whose views of an operator's result rely on the strides that were traced."""
    return argument.contiguous() if node.meta.get(_WAS_CONTIGUOUS) else argument


def _ignores_strides(node: fx.Node) -> bool:
    target: Any = node.target
    if node.op == "output":
        return True
    if target in _ALIASES:
        return all(user.op != "output" and _ignores_strides(user) for user in node.users)
    return find_converter(target) is not None and not target.is_view and "strided" not in str(target)

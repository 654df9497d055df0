"""Walking an FX graph of ATen operators, and turning each node into graph values."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as trees

from tensorkiln import ops
from tensorkiln.base import dtypes
from tensorkiln.base.errors import Error, UnsupportedError, located
from tensorkiln.frontends.torch import control, numbers
from tensorkiln.frontends.torch.registry import PullBack, find_converter
from tensorkiln.frontends.torch.sizes import Sizes, is_size
from tensorkiln.frontends.torch.tensors import as_constant, dtype_of
from tensorkiln.ir import Value
from tensorkiln.ir.leaves import input
from tensorkiln.ir.node import attribute_to
from tensorkiln.ops.defining import cast, requiring
from tensorkiln.symbolic import Condition, Expr

aten = torch.ops.aten
ASSERTIONS = frozenset({aten._assert_scalar.default, aten._assert_async.msg, aten._assert_async.default})
HINTS = frozenset(
    {
        aten._assert_tensor_metadata.default,
        aten.sym_constrain_range.default,
        aten.sym_constrain_range_for_size.default,
    }
)
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_NUMBERS = (int, float, Expr, Condition)
_IMPLIED = frozenset({"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"})


class Importer:
    """Converts one FX graph. The caller gives each placeholder a value, then asks for the outputs.

    A node that can't be converted goes into `refusals`, and inputs stand in for its results, so that one walk
    finds every such node.
    """

    def __init__(self, pull_back: PullBack, seed: Value | None = None) -> None:
        self.sizes = Sizes()
        self.refusals: dict[fx.Node, Error] = {}
        self.draws = 0  # how many nodes have used the seed
        self._pull_back, self._seed = pull_back, seed
        self._values: dict[fx.Node, Any] = {}

    def declare(self, name: str, example: torch.Tensor, axes: Sequence[int] | None = None) -> Value:
        """An input like `example`, with its axes in the given order."""
        shape = [self.sizes.declare(size, f"{name}_{axis}") for axis, size in enumerate(example.shape)]
        return input(name, shape if axes is None else [shape[axis] for axis in axes], dtype_of(example.dtype))

    def stand_in(self, name: str, example: Any) -> Any:
        """Inputs in the form of `example`. What we have no value for stays as it is."""
        if isinstance(example, tuple | list):
            return [self.stand_in(f"{name}_{number}", element) for number, element in enumerate(example)]
        if is_size(example):
            return self.sizes.declare(example, name)
        if isinstance(example, SYMBOLIC):
            return input(name, (), ("int64", "float64", "bool")[SYMBOLIC.index(type(example))])
        try:
            return self.declare(name, example) if isinstance(example, torch.Tensor) else example
        except UnsupportedError:
            return example

    def walk(self, module: fx.GraphModule, given: Sequence[Any], outer_conditions: int = 0) -> list[Any]:
        """The module's results, with numbers as scalars, from the values of its placeholders.

        The conditions so far go onto those results, apart from the first few, which are an outer graph's.
        """
        self._values.update(zip(module.graph.find_nodes(op="placeholder"), given, strict=True))
        for node in module.graph.nodes:
            if node.op in ("placeholder", "output") or node.target in HINTS:
                continue
            try:
                with located(place := _describe(node)):
                    result = self._attribute(module, node) if node.op == "get_attr" else self._convert(node)
                attribute_to(place, _values_in(result))
            except Error as error:
                self.refusals[node], result = error, self.stand_in(node.name, node.meta.get("val"))
            self._values[node] = result
        results = trees.tree_leaves(self._looked_up(module.graph.output_node().args))
        results = [numbers.as_scalar(x) if isinstance(x, _NUMBERS) else x for x in results]
        while len(self.sizes.conditions) > outer_conditions:
            condition, complaint = self.sizes.conditions.pop()
            results = [requiring(x, condition, complaint) if isinstance(x, Value) else x for x in results]
        return results

    def _walk_body(self, module: fx.GraphModule, given: Sequence[Any]) -> list[Value]:
        """What a branch or a loop's body learns about sizes holds only there."""
        known, refused = dict(self.sizes.known), len(self.refusals)
        results = self.walk(module, given, len(self.sizes.conditions))
        self.sizes.known = known
        if inner := [self.refusals.popitem()[1] for _ in range(len(self.refusals) - refused)]:
            raise inner[-1]
        return list(map(numbers.as_scalar, results))

    def _looked_up(self, arguments: Any) -> Any:
        return fx.node.map_arg(arguments, self._values.__getitem__)

    def _attribute(self, module: fx.GraphModule, node: fx.Node) -> Any:
        found = operator.attrgetter(str(node.target))(module)
        if isinstance(found, fx.GraphModule):
            return functools.partial(self._walk_body, found)
        return ops.constant(as_constant(found)) if isinstance(found, torch.Tensor) else found

    def _convert(self, node: fx.Node) -> Any:
        target: Any = node.target
        example: Any = node.meta.get("val")
        if any(source in self.refusals and source.meta.get("val") is None for source in node.all_input_nodes):
            raise UnsupportedError("PyTorch has not recorded the type of an operand")
        args, kwargs = self._looked_up((node.args, node.kwargs))
        for tensor in trees.tree_leaves((args, kwargs, example)):
            if isinstance(tensor, torch.Tensor):
                _require_ordinary(tensor)
        if target is operator.getitem:
            return args[0][args[1]]
        if target in ASSERTIONS:
            complaint = args[1] if args[1:] else "an assertion of the model's"
            return self.sizes.conditions.append((numbers.as_condition(args[0]), complaint))
        if isinstance(example, torch.SymInt) and (size := self.sizes.find(example)) is not None:
            return size
        if target in numbers.FUNCTIONS:
            return self._as_expected(numbers.FUNCTIONS[target](*args), example)
        if target in control.CONVERTERS:
            return self._as_expected(self._control(target, args), example)
        if (translate := find_converter(target)) is None:
            raise UnsupportedError(f"operator {target} is not supported")
        results = self._as_expected(self._translate(translate, node, args, kwargs), example)
        read = [user.args[1] for user in node.users if user.target is operator.getitem and user.users]
        if any(results[number] is None and example[number] is not None for number in read):
            raise UnsupportedError(f"not all the results of operator {target} are supported")
        return results

    def _control(self, target: Any, args: Sequence[Any]) -> list[Value]:
        draws, results = self.draws, control.CONVERTERS[target](*args)
        if target is torch.ops.higher_order.while_loop and self.draws > draws:
            # A node has one seed a run, so every trip would draw the same numbers.
            raise UnsupportedError("a loop that draws random numbers is not supported")
        return results

    def _translate(self, translate: Callable[..., Any], node: Any, args: Sequence[Any], kwargs: Any) -> Any:
        formals = node.target._schema.arguments
        given = {formal.name: arg for formal, arg in zip(formals, args, strict=False)} | kwargs
        positional = [
            _as_argument(formal, given.get(formal.name, formal.default_value))
            for formal in formals
            if formal.name not in _IMPLIED
        ]
        first: Any = next((x for x in trees.tree_leaves(node.meta.get("val")) if x is not None), None)
        extras: dict[str, Callable[[], Any]] = {
            "dtype": lambda: dtype_of(first.dtype),
            "shape": lambda: self.sizes.shape_of(first.shape),
            "common": lambda: dtype_of(torch.result_type(*map(_example, node.args[:2]))),
            "traced": lambda: _example(node.args[0]),
            "seed": self._next_seed,
            "pull_back": lambda: self._pull_back,
        }
        signature = _signature(translate)
        named = {name: extra() for name, extra in extras.items() if _is_keyword(signature, name)}
        try:
            signature.bind(*positional, **named)
        except TypeError:
            raise UnsupportedError(f"operator {node.target} is not supported") from None
        return translate(*positional, **named)

    def _next_seed(self) -> Value:
        if self._seed is None:
            raise UnsupportedError("an engine can't draw new random numbers: export the model in eval mode")
        self.draws += 1
        return self._seed + self.draws

    def _as_expected(self, result: Any, example: Any) -> Any:
        """`result` in the dtypes that PyTorch has inferred. Sizes that depend on data are first seen here."""
        if isinstance(example, tuple | list):
            return [self._as_expected(*pair) for pair in zip(result, example, strict=True)]
        if is_size(example):
            self.sizes.bind(example, result := ops.read_size(result) if isinstance(result, Value) else result)
        if not isinstance(example, torch.Tensor) or result is None:
            return result
        value = cast(result, dtype_of(example.dtype))
        if not example.ndim and value.shape == (1,):  # a scalar that was treated as a vector
            value = value[0]
        pairs = list(zip(value.shape, example.shape, strict=False))
        if value.ndim != example.ndim or any(type(a) is type(b) is int and a != b for a, b in pairs):
            raise UnsupportedError(f"a result of shape {list(example.shape)} is not supported")
        for ours, theirs in pairs:
            self.sizes.bind(theirs, ours)
        return value


def _require_ordinary(tensor: torch.Tensor) -> None:
    dtype_of(tensor.dtype)
    if tensor.layout is not torch.strided or tensor.device.type not in ("cpu", "cuda"):
        raise UnsupportedError(f"a tensor of layout {tensor.layout} on {tensor.device} is not supported")


def _as_argument(formal: Any, given: Any) -> Any:
    """Converters accept a computed number only where the schema has a tensor or a Scalar."""
    if "Tensor" in str(formal.type) or "number" in str(formal.type):
        return numbers.as_scalar(given) if isinstance(given, Condition) else given
    if isinstance(given, list | tuple):
        return [_as_argument(formal, element) for element in given]
    if isinstance(given, Value) and given.dtype == dtypes.int64:
        return numbers.as_size(given)
    if isinstance(given, Value | Condition):
        raise UnsupportedError(f"{formal.name} must be a constant, not a number that is computed")
    return given


def _values_in(tree: Any) -> list[Value]:
    return [leaf for leaf in trees.tree_leaves(tree) if isinstance(leaf, Value)]


def _describe(node: fx.Node) -> str:
    """As in "addmm node 'addmm_3' of encoder.layer.0.output"."""
    kind = str(getattr(node.target, "__name__", "constant")).partition(".")[0]
    stack = node.meta.get("nn_module_stack", {}).values()
    paths = [path.removeprefix("L['self'].") for path, _ in stack if path not in ("", "L['self']")]
    return " of ".join([f"{kind} node {node.name!r}", *paths[-1:]])


def _example(arg: Any) -> Any:
    value = arg.meta["val"] if isinstance(arg, fx.Node) else arg
    return (1, 1.0, True)[SYMBOLIC.index(type(value))] if isinstance(value, SYMBOLIC) else value


_signature = functools.cache(inspect.signature)


def _is_keyword(signature: inspect.Signature, name: str) -> bool:
    return name in signature.parameters and signature.parameters[name].kind is inspect.Parameter.KEYWORD_ONLY

"""Sequences and optionals. Their operators only regroup tensors."""

from __future__ import annotations

from tensorkiln import ops
from tensorkiln.base.errors import InvalidValueError, OutOfRangeError, UnsupportedError
from tensorkiln.frontends.onnx.converters.arguments import as_scalar, part
from tensorkiln.frontends.onnx.items import Absent, Item, Listed, Stacked, Tensors
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.shape_tensors.folding import Folder
from tensorkiln.ir import Value
from tensorkiln.ops._operands import as_axis

_LONGEST_LIST = 4096


class RaggedError(UnsupportedError):
    """A sequence would have to be one tensor, but its elements differ in shape."""


def as_stacked(sequence: Tensors) -> Stacked:
    if isinstance(sequence, Stacked):
        return sequence
    if len({x.shape for x in sequence.elements}) != 1:
        raise RaggedError("a sequence whose length depends on the inputs needs elements of one shape")
    return Stacked(ops.stack(sequence.elements))


def as_listed(sequence: Tensors) -> Listed:
    if isinstance(sequence, Listed):
        return sequence
    if not isinstance(length := sequence.rows.shape[0], int) or length > _LONGEST_LIST:
        raise RaggedError(f"this needs a sequence of a fixed length, at most {_LONGEST_LIST}, not {length}")
    return Listed(tuple(sequence.rows[number] for number in range(length)))


def _position(position: int, length: int, *, past_end: bool = False) -> int:
    if not -length <= position < length + past_end:
        raise OutOfRangeError(f"position {position} is out of range for a sequence of {length}")
    return position + length if position < 0 else position


@converts("Identity")
def identity(x: Item) -> Item:
    return x


@converts("SequenceConstruct", "SequenceEmpty")
def construct(*elements: Value, dtype: int = 0) -> Item:
    return Listed(elements)


@converts("SequenceLength")
def length_of(sequence: Tensors) -> Value:
    return ops.size_value(len(sequence.elements) if isinstance(sequence, Listed) else sequence.rows.shape[0])


@converts("SequenceAt")
def element_at(sequence: Tensors, position: Value, *, folder: Folder) -> Value:
    is_regular = isinstance(sequence, Stacked) or len({x.shape for x in sequence.elements}) == 1
    if isinstance(sequence, Stacked) or (is_regular and position.op is not ops.constant):
        return ops.take(as_stacked(sequence).rows, as_scalar(position), axis=0)
    return sequence.elements[_position(folder.read(position, "int", "position"), len(sequence.elements))]


@converts("SequenceInsert")
def insert(sequence: Tensors, x: Value, position: int | None = None) -> Item:
    if isinstance(sequence, Stacked) and position is None and x.shape == sequence.rows.shape[1:]:
        return Stacked(ops.concat([sequence.rows, x[None]]))
    elements = as_listed(sequence).elements
    at = len(elements) if position is None else _position(position, len(elements), past_end=True)
    return Listed((*elements[:at], x, *elements[at:]))


@converts("SequenceErase")
def erase(sequence: Tensors, position: int = -1) -> Item:
    if isinstance(sequence, Stacked) and position in (0, -1):
        return Stacked(sequence.rows[:-1] if position else sequence.rows[1:])
    elements = as_listed(sequence).elements
    at = _position(position, len(elements))
    return Listed((*elements[:at], *elements[at + 1 :]))


@converts("ConcatFromSequence")
def join(sequence: Tensors, *, axis: int, new_axis: int = 0) -> Value:
    if isinstance(sequence, Listed):
        return (ops.stack if new_axis else ops.concat)(sequence.elements, axis=axis)
    rows = sequence.rows
    if new_axis:
        return ops.moveaxis(rows, 0, as_axis(axis, rows))
    axis = as_axis(axis, ops.zeros(rows.shape[1:]))
    return ops.flatten(ops.moveaxis(rows, 0, axis), axis, axis + 1)


@converts("SplitToSequence")
def split(x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1, folder: Folder) -> Item:
    axis = as_axis(axis, x)
    if split is not None and split.ndim:
        return Listed(tuple(ops.split(x, list(folder.read(split, "Sizes", "split")), axis)))
    chunk, size = 1 if split is None else folder.read(split, "int", "split"), x.shape[axis]
    if chunk < 1:
        raise InvalidValueError(f"'split' must be positive, not {chunk}")
    if chunk == 1:
        rows = ops.moveaxis(x, axis, 0)
        stacked = Stacked(ops.expand_dims(rows, axis=axis + 1) if keepdims or split is not None else rows)
        return as_listed(stacked) if isinstance(size, int) and size <= _LONGEST_LIST else stacked
    if not isinstance(size, int) or size > chunk * _LONGEST_LIST:
        raise UnsupportedError(f"chunks of {chunk} need an axis of a modest, fixed size, not {size}")
    return Listed(tuple(part(x, axis, slice(at, at + chunk)) for at in range(0, size, chunk)))


@converts("Optional")
def optional(x: Item | None = None, *, type: object = None) -> Item:
    return Absent() if x is None else x


@converts("OptionalHasElement")
def has_element(x: Item | None = None) -> Value:
    return ops.constant(x is not None and not isinstance(x, Absent))


@converts("OptionalGetElement")
def get_element(x: Item) -> Item:
    if isinstance(x, Absent):
        raise InvalidValueError("the optional is empty")
    return x

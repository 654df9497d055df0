"""How a packed weight is stored, when that is not in the dtype of the product's sums."""

from __future__ import annotations

from typing import NamedTuple

from tensorkiln.base import dtypes
from tensorkiln.base.dtypes import DType


class Encoding(NamedTuple):
    """A panel is a row of codes for each `group` positions along the depth, which lie side by side.

    With a `block`, each run of so many positions starts with a row of scales, and may then have a row of
    int8 zero points. The weight is `(code - zero) * scale`.
    """

    codes: DType  # 4-bit codes are int8, and the first of a pair is the low half of its byte
    bits: int
    group: int = 1
    block: int = 0
    scales: DType | None = None
    has_zeros: bool = False

    def __str__(self) -> str:
        name = self.codes.name if self.codes in dtypes.FLOATS else f"int{self.bits}x{self.group}"
        return name + (f"_by_{self.block}_{self.scales}" if self.block else "") + "_zeros" * self.has_zeros

    @property
    def is_for_integers(self) -> bool:
        """Whether a group of codes is multiplied by a group of narrow integers, which make 32 bits."""
        return self.codes in dtypes.INTEGERS and not self.block

    @property
    def unit(self) -> int:
        """The fewest positions along the depth that can be read alone."""
        return self.block or self.group

    @property
    def header_bytes(self) -> int:
        return (0 if self.scales is None else self.scales.itemsize) + self.has_zeros

    @property
    def unit_bytes(self) -> int:
        """For each column, like `header_bytes`."""
        return self.header_bytes + self.unit * self.bits // 8

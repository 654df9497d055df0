"""What the scheduler and the emitters may know about the machine."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tensorkiln.base.dtypes import FLOATS, DType, int8, uint8
from tensorkiln.symbolic import Size


class Tile(NamedTuple):
    """The part of a product that one CPU core holds in registers: `rows` by `vectors` of `lanes`."""

    rows: int
    vectors: int
    lanes: int

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


_MOST_TILE_ROWS = 8  # each row takes a general register for its pointer


@dataclass(frozen=True)
class Target:
    name: str  # as users write it, such as "cpu:avx512" or "cuda:sm_90"
    triple: str = ""
    processor: str = ""
    features: str = ""
    vector_bytes: int = 0  # 0 on a GPU, whose back end chooses its own tiles and needs no packed weights
    vector_registers: int = 0

    @property
    def is_cpu(self) -> bool:
        return self.vector_bytes > 0

    @property
    def byte_operand(self) -> DType | None:
        """If one instruction multiplies four bytes by four int8 and adds them up, the first four's dtype."""
        return uint8 if "vnni" in self.features else int8 if "dotprod" in self.features else None

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // max(dtype.itemsize, 4)

    def tile(self, columns: Size, dtype: DType) -> Tile:
        """The register tile that gets through a product with so many columns the soonest."""
        lanes = self.lanes(dtype)
        # Besides the sums, registers hold one row of the right operand and one element of the left.
        # Integers, which have no fused multiply-add, need another for the product.
        free = self.vector_registers - (1 if dtype in FLOATS else 2)
        tiles = [
            Tile(min((free - vectors) // vectors, _MOST_TILE_ROWS), vectors, lanes)
            for vectors in range(self.vector_registers // 16 + 2, 0, -1)
        ]

        def cycles_per_row(tile: Tile) -> float:
            panels = -(-columns // tile.columns) if isinstance(columns, int) else 1 / tile.columns
            # Two multiply-adds issue each cycle, with a latency of four. Loads are not quite free.
            # Narrow integers must also be widened.
            loads = tile.rows + tile.vectors * (1 if dtype in FLOATS else 4)
            step = max(tile.rows * tile.vectors / 2, 4) + loads / 8
            return panels * step / tile.rows

        # Each kind of tile costs compile time, so a small gain isn't worth leaving the widest for.
        best = min(map(cycles_per_row, tiles))
        return next(tile for tile in tiles if cycles_per_row(tile) <= 1.03 * best)

"""Matrix products and factorisations."""

from __future__ import annotations

import math

from tensorkiln import Value, ops
from tensorkiln.base.errors import ShapeError
from tensorkiln.compat.cinn._operators.conventions import check_same_dtype
from tensorkiln.compat.cinn._operators.elementwise import scale
from tensorkiln.compat.cinn._operators.table import translates
from tensorkiln.compat.cinn._variables import sizes_of


def _transposed(x: Value, wanted: bool) -> Value:
    return x.mT if wanted and x.ndim > 1 else x


@translates("matmul")
def matmul(
    x: Value, y: Value, transpose_x: bool = False, transpose_y: bool = False, alpha: float = 1.0
) -> Value:
    check_same_dtype(x, y)
    product = _transposed(x, transpose_x) @ _transposed(y, transpose_y)
    return product if alpha == 1 else scale(product, alpha)


def _as_matrix(x: Value, row_axes: int) -> Value:
    if not 0 < row_axes <= x.ndim:
        raise ShapeError(f"{x.type} can't give {row_axes} axes to the rows of a matrix")
    sizes = sizes_of(x)
    return ops.reshape(x, (math.prod(sizes[:row_axes]), math.prod(sizes[row_axes:])))


@translates("mul")
def mul(
    x: Value, y: Value, x_num_col_dims: int = 1, y_num_col_dims: int = 1, is_infer: bool = False
) -> Value:
    """Multiply as matrices whose rows are the first `num_col_dims` axes. `is_infer` transposes `y`."""
    product = matmul(_as_matrix(x, x_num_col_dims), _as_matrix(y, y_num_col_dims), transpose_y=is_infer)
    columns = y.shape[:y_num_col_dims] if is_infer else y.shape[y_num_col_dims:]
    return ops.reshape(product, (*x.shape[:x_num_col_dims], *columns))


@translates("cholesky")
def cholesky(x: Value, upper: bool = False) -> Value:
    return ops.cholesky(x, upper=upper)


@translates("triangular_solve")
def triangular_solve(
    input1: Value,
    input2: Value,
    left_side: bool = True,
    upper: bool = False,
    transpose_a: bool = False,
    unit_diagonal: bool = False,
) -> Value:
    """Solve `A @ X = B`, or `X @ A = B`. `upper` describes `A` before it is transposed."""
    check_same_dtype(input1, input2)
    matrix, is_upper = _transposed(input1, transpose_a), bool(upper) != bool(transpose_a)
    return ops.solve_triangular(matrix, input2, upper=is_upper, left=left_side, unitriangular=unit_diagonal)

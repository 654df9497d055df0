"""The table of operator cases, one file a family."""

from collections import Counter

import pytest

from tests.ops.cases import (
    elementwise,
    indexing,
    layout,
    networks,
    products,
    quantization,
    reductions,
    special,
)

CASES = [
    case
    for family in (elementwise, layout, indexing, reductions, products, networks, special, quantization)
    for case in family.CASES
]


def _parameters():
    seen = Counter()
    for case in CASES:
        seen[case.name] += 1
        for dtype in case.dtypes:
            yield pytest.param(case, dtype, id=f"{case.name}-{seen[case.name]}-{dtype.name}")


each_case_and_dtype = pytest.mark.parametrize(("case", "dtype"), list(_parameters()))

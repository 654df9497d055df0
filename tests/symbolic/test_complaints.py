"""What a failed check says."""

import pytest

from tensorkiln.base.errors import ShapeError
from tensorkiln.symbolic import Check, Symbol, at_least, equal, minimum
from tensorkiln.symbolic.conditions import any_of

n, m = Symbol("n"), Symbol("m")


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        (equal(minimum(512, n), n), "n must be at most 512, got 601"),
        (at_least(512, n + 2), "n must be at most 510, got 601"),
        (at_least(2 * n, 2001), "n must be at least 1001, got 601"),
        (equal(n % 4, 0), "n must be a multiple of 4, got 601"),
        (equal(n, n // 4 * 4), "n must be a multiple of 4, got 601"),
        (any_of(equal(n, 3), equal(1, n)), "n must be 3 or 1, got 601"),
        (equal(n, m), "n must be m, got m = 7, n = 601"),
        (equal(minimum(512, n + m), n + m), "m + n must be at most 512, got m = 7, n = 601"),
    ],
)
def test_it_speaks_of_the_users_sizes(condition, words):
    with pytest.raises(ShapeError) as refusal:
        Check(condition, "why").enforce({n: 601, m: 7})
    assert str(refusal.value) == f"{words}\nwhy"

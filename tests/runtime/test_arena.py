import itertools
import random

import pytest

from tensorkiln.program.protocols import ALIGNMENT
from tensorkiln.runtime.arena import plan_arena


@pytest.mark.parametrize("seed", range(20))
def test_buffers_that_live_together_never_overlap(seed):
    rng = random.Random(seed)
    lifetimes = {n: (first := rng.randrange(30), first + rng.randrange(8)) for n in range(40)}
    nbytes = {n: rng.choice([0, 1, 256, 1000, 70_000]) for n in lifetimes}
    offsets, size = plan_arena(lifetimes, nbytes, start=512)
    assert all(512 <= offsets[n] <= size - nbytes[n] and offsets[n] % ALIGNMENT == 0 for n in lifetimes)
    for a, b in itertools.combinations(lifetimes, 2):
        if lifetimes[a][0] <= lifetimes[b][1] and lifetimes[b][0] <= lifetimes[a][1]:
            assert offsets[a] + nbytes[a] <= offsets[b] or offsets[b] + nbytes[b] <= offsets[a]


def test_a_chain_needs_two_buffers_however_long_it_is():
    lifetimes = {n: (n, n + 1) for n in range(100)}
    assert plan_arena(lifetimes, dict.fromkeys(lifetimes, 1024), start=0)[1] == 2048

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest

from tercet.common.exits import LOST_PEER
from tercet.common.sockets import connect_locally


def on_ranks(size, work, seen_as=lambda value: value):
    """Threads stand in for ranks."""
    barrier, values = Barrier(size, timeout=30), [None] * size

    def run(rank):
        def gather(value):
            values[rank] = value
            barrier.wait()
            gathered = list(map(seen_as, values))
            barrier.wait()
            return gathered

        return work(rank, connect_locally(rank, size, gather, 30))

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(run, range(size)))


@pytest.mark.parametrize("size", [2, 5])
def test_every_rank_gets_the_same_bits_up_to_the_largest_message(size):
    def part(rank, length):
        return np.random.default_rng([rank, length]).normal(size=length)

    def work(rank, group):
        return [group.sum(part(rank, length)) for length in (0, 1, 65, group.max_bytes // 8, 3)]

    for sums in zip(*on_ranks(size, work), strict=True):
        np.testing.assert_allclose(sums[0], sum(part(rank, len(sums[0])) for rank in range(size)))
        assert all(np.array_equal(one, sums[0]) for one in sums)


def test_ranks_that_cannot_reach_each_other_all_do_without():
    def on_another_machine(value):
        return f"{value}-absent" if isinstance(value, str) else value

    assert on_ranks(3, lambda rank, group: group, on_another_machine) == [None] * 3


def test_a_rank_that_is_gone_is_noticed():
    def work(rank, group):
        if rank == 1:
            return group.peers[0].close()
        with pytest.raises(RuntimeError, match=LOST_PEER):
            group.sum(np.ones(3))
        return "noticed"

    assert on_ranks(2, work)[0] == "noticed"

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tercet.models.jit import kernel
from tercet.models.kernels.lanes import LANES, TAGS, bits, count, highest, load, spread, store, tagged, total, where


@kernel
def every_operation(columns, offset, number, flag, out):
    x, y, z = load(columns, 40 + offset), load(columns, 80 + offset), load(columns, 120 + offset)
    mask = ((x < y) & ~(z > number)) | ((number < x) & flag)
    mixed = where(mask, abs(x - number) * y + 2, 1 - z / (number + abs(y)))
    store(out, 3, mixed + spread(number))
    store(out, 3 + LANES, tagged(abs(load(columns, offset)) + 1, offset))
    return count(mask), bits(mask), total(mixed) + highest(z)


@given(st.integers(0, 2**31), st.integers(0, 20), st.floats(0.25, 2, width=32), st.booleans())
def test_compiled_lanes_do_what_their_numpy_bodies_do(seed, offset, number, flag):
    columns = np.random.default_rng(seed).standard_normal((4, 40), np.float32)
    outs = np.zeros((2, 40), np.float32)
    compiled = every_operation(columns, offset, number, flag, outs[0])
    plain = every_operation.__wrapped__(columns, offset, number, flag, outs[1])
    assert compiled[:2] == plain[:2] and compiled[2] == pytest.approx(plain[2], abs=1e-4)
    np.testing.assert_allclose(outs[0], outs[1], atol=1e-5)
    assert (outs[0, 3 + LANES : 3 + 2 * LANES].view(np.int32) % TAGS == offset).all()

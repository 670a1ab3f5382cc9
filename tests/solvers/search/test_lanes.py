import numba
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from solvers.search import lanes


@numba.njit
def every_operation(table, out):
    a, b = lanes.load(table, 1), lanes.load(table, 20)
    lanes.store(out, 0, lanes.add(a, lanes.multiply(b, lanes.splat(2))))
    lanes.store(out, 16, lanes.reverse(lanes.positive(a)))
    lanes.store(out, 32, lanes.least_onward(a))
    return lanes.least(a), lanes.first_not_above(a, b)


@given(arrays(np.float32, 36, elements=st.integers(-9, 9), fill=st.nothing()))
def test_the_operations_agree_with_numpy(table):
    a, b, out = table[1:17], table[20:], np.zeros((3, 16), np.float32)
    assert every_operation(table, out) == (a.min(), np.append(a <= b, True).argmax())
    assert (out == [a + 2 * b, np.maximum(a, 0)[::-1], np.minimum.accumulate(a[::-1])[::-1]]).all()

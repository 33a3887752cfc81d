import itertools
import pickle

import numpy as np
import pytest
from fake_programs import FakeKernel, FakeProgram

from kdsl.interface.dtypes import NAMES, dtype_named
from kdsl.interface.program import Layout
from kdsl.interface.signature import MAX_EXTENT, ArraySpec

BLOCK = np.arange(24.0).reshape(4, 6)


def test_each_dtype_and_rank_is_traced_once():
    kernel = FakeKernel(lambda x: None)
    kinds = list(itertools.product(map(dtype_named, NAMES), (0, 2)))
    for dtype, ndim in [*kinds, (np.dtype(np.longlong), 2)]:
        array = np.ones((2,) * ndim, dtype)
        for each in (array, pickle.loads(pickle.dumps(array))):
            kernel.natively(each)
            assert kernel.program.values[0].tobytes() == array.tobytes()
    assert kernel.signatures == [(ArraySpec(dtype, ndim),) for dtype, ndim in kinds]


@pytest.mark.parametrize("broadcasts", [False, True])
def test_extents_that_have_a_version_of_their_own(broadcasts):
    cases = {
        (5, 6): (),
        (1, 6): ((0, 1),),
        (5, 1): ((1, 1),),
        (1, 1): ((0, 1), (1, 1)),
        (511, 2): (),
        (512, 2): ((1, 2),),
        (512, 4): ((1, 4),),
        (512, 16): ((1, 16),),
        (512, 17): (),
        (3, 512): (),
        (200, 3, 3): ((1, 3), (2, 3)),
        (200, 9, 3): ((2, 3),),
        (200, 3, 30): (),
        (3,): (),
        (1, 400, 3): ((0, 1), (2, 3)),
    }
    kernel = FakeKernel(lambda x: None, FakeProgram(broadcasts=broadcasts))
    for shape, extents in [*cases.items()] * 2:
        kernel.natively(np.zeros(shape))
        assert kernel.program.layouts[0].extents == tuple(pair for pair in extents if broadcasts or pair[1] != 1)


def test_short_rows_that_lie_end_to_end_have_a_version_of_their_own():
    kernel, points = FakeKernel(lambda x: None, FakeProgram()), np.zeros((512, 4))
    for array, pitch in [(points, 4), (points[:, :3], 0), (points[:, :3].copy(), 3), (points[::-1], 0)] * 2:
        kernel.natively(array)
        assert kernel.program.layouts[0].pitch == pitch


def test_each_layout_runs_its_own_version():
    cases = [
        (BLOCK, 1),
        (BLOCK.T, 0),
        (BLOCK[:, ::2], None),
        (BLOCK[:, ::-1], None),
        (BLOCK[::-2], 1),
        (BLOCK[:1], 1),
        (BLOCK[:, :1], 1),
        (BLOCK[:, 0, None], 1),
        (BLOCK[:1, ::2], None),
        (BLOCK.T[:1], None),
        (BLOCK.T[:0], 1),
        (np.zeros((3, 0)), 1),
        (np.broadcast_to(BLOCK[0], (3, 6)), 1),
        (np.broadcast_to(BLOCK[0, :, None], (6, 3)), 0),
    ]
    kernel = FakeKernel(lambda x: None)
    for array, unit_axis in cases * 2:
        kernel(array)
        assert kernel.program.layouts == {0: Layout(unit_axis)}
        np.testing.assert_array_equal(kernel.program.values[0], array, strict=True)
    assert kernel.python_calls == len(kernel.program.builds) == 3


def test_same_as_is_for_identical_views_only():
    kernel = FakeKernel(lambda a, n, b, c: None)
    square, other = np.zeros((3, 3)), np.zeros((3, 3))
    for b, c, expected in [
        (other, other.copy(), [None, None]),
        (square[:], square, [0, 0]),
        (other, other, [None, 2]),
        (square[:2], square.T, [None, None]),
        (square.view(np.int64), square, [None, 0]),
    ] * 2:
        kernel.natively(square, square.ctypes.data, b, c)
        assert [kernel.program.layouts[position].same_as for position in (2, 3)] == expected


def test_read_only_matters_only_for_written_arrays():
    kernel = FakeKernel(lambda source, out: None, FakeProgram(written=frozenset([1])))
    frozen = np.broadcast_to(np.zeros(3), 3)
    for source, out in list(itertools.product([frozen[1:], np.zeros(2)], [frozen, np.zeros(3)])) * 2:
        kernel(source, out)
        assert kernel.program.layouts == {0: Layout(0), 1: Layout(0, read_only=out is frozen)}
    assert kernel.python_calls == 2


def test_an_extent_beyond_the_limit():
    kernel = FakeKernel(lambda x: None)
    kernel.natively(np.broadcast_to(np.uint8(0), MAX_EXTENT))
    with pytest.raises(ValueError, match=rf"'x'.*at most {MAX_EXTENT}"):
        kernel(np.broadcast_to(np.uint8(0), MAX_EXTENT + 1))

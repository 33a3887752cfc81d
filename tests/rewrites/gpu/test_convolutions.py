"""Contractions with several depth loops."""

import numpy as np
import pytest
from agreement import whole
from numpy.lib.stride_tricks import sliding_window_view
from on_device import DEVICE_TARGETS, watched

import kdsl

IN_TILES = "mapped to a grid in tiles, as a matrix product"


def layer(images, filters, bias, stride: kdsl.Static[int]):
    _, channels, height, width = filters.shape
    rows, columns = (images.shape[2] - height) // stride + 1, (images.shape[3] - width) // stride + 1
    out = np.empty((len(images), len(filters), rows, columns), np.float32)
    for n, k, y, x in kdsl.parallel(out.shape):
        total = np.float32(0)
        for c in range(channels):
            for u in range(height):
                for v in range(width):
                    total += np.float32(images[n, c, stride * y + u, stride * x + v]) * np.float32(filters[k, c, u, v])
        out[n, k, y, x] = max(total + bias[k], 0)
    return out


@pytest.mark.parametrize("target", DEVICE_TARGETS)
@pytest.mark.parametrize(("dtype", "stride"), [(np.float32, 1), (np.float16, 2)])
def test_a_convolution_layer(target, dtype, stride):
    kernel, images = kdsl.kernel(layer, target=target), whole(2, 3, 12, 11, dtype=dtype)
    for count, is_tiled in ((70, True), (3, False)):
        filters, bias = whole(count, 3, 3, 2, dtype=dtype), whole(count, dtype=np.float32)
        windows = sliding_window_view(images, (3, 2), (2, 3))[:, :, ::stride, ::stride]
        sums = np.einsum("ncyxuv,kcuv->nkyx", windows, filters, dtype=float)
        with watched() as traffic:
            assert np.array_equal(kernel(images, filters, bias, stride), np.maximum(sums + bias[:, None, None], 0))
        assert target != "sim" or (traffic.launches[0][3] > 8000) == is_tiled
    lowered = kernel.lower(images, filters, bias, stride, target="cuda")
    assert IN_TILES in lowered.explain() and ("mma.sync" in lowered.ptx()) == (dtype is np.float16)


@pytest.mark.parametrize("target", DEVICE_TARGETS)
def test_einsum_over_two_axes(target):
    kernel = kdsl.kernel(lambda a, b: np.einsum("ijk,kjl->il", a, b), target=target)
    for shape in ((30, 50, 13), (30, 0, 13)):
        a, b = whole(*shape), whole(shape[2], shape[1], 67)
        assert np.array_equal(kernel(a, b), kernel.py_func(a, b))
    assert IN_TILES in kernel.lower(a, b).explain()

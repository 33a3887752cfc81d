"""Dense stencils, whose tiles go through shared memory."""

import numpy as np
import pytest
from agreement import assert_agrees, whole
from on_device import DEVICE_TARGETS, traffic_of

import kdsl
from kdsl.rewrites.gpu import stencils


@pytest.fixture(autouse=True)
def _small_ones_too(monkeypatch):
    monkeypatch.setattr(stencils, "LEAST_ITERATIONS", 1)


def convolve(image, taps, out):
    for i, j in kdsl.parallel(out.shape):
        total = 0.0
        for u in range(taps.shape[0]):
            for v in range(taps.shape[1]):
                total += taps[u, v] * image[i + u, j + v]
        out[i, j] = total


def blur(images, out, top):
    total = 0
    for n, i, j in kdsl.parallel((len(out), range(2, out.shape[1]), out.shape[2])):
        bottom, near = images.shape[1] - 1, 0
        for u in range(-1, 2):
            for v in range(-1, 2):
                row, column = min(max(i + 3 * u, top), bottom), max(min(j - v, images.shape[2] - 1), 0)
                near = 3 * near + int(images[n, row, column])
        out[n, i, j] = near
        total += near
    return total


def erode(x, radius):
    out = np.empty_like(x)
    for i, j in kdsl.parallel(x.shape):
        least = x[i, j]
        for u in range(-radius, radius + 1):
            least = min(least, x[min(max(i - u, 0), len(x) - 1), j] + u)
        out[i, j] = least
    return out


def convolution(rows, columns, *taps):
    return whole(rows + taps[0], columns + taps[1]), whole(*taps), whole(rows, columns)


def blurring(top):
    return whole(2, 37, 66, dtype=np.uint8, low=0), whole(2, 37, 66, dtype=int), top


CASES = {  # the arguments, and whether they are staged
    convolve: [
        (convolution(67, 131, 3, 2), True),
        (convolution(17, 32, 10, 1), True),
        (convolution(16, 32, 1, 33), True),
        (convolution(16, 32, 1, 34), False),
        (convolution(16, 32, 0, 2), False),
    ],
    blur: [(blurring(0), True), (blurring(1), False)],
    erode: [((whole(41, 33), 5), True), ((whole(41, 33), 17), False)],
}


@pytest.mark.parametrize("target", DEVICE_TARGETS)
@pytest.mark.parametrize("function", CASES)
def test_a_tile_is_staged_where_its_halo_is_small_and_only_edges_clamp(function, target):
    kernel = kdsl.kernel(function, target=target, cache=False)
    for arguments, is_staged in CASES[function]:
        if target == "sim":
            shared_bytes = traffic_of(kernel, *arguments).launches[0][3]
            assert (shared_bytes > 2500) == is_staged
        else:
            assert_agrees(kernel, arguments)

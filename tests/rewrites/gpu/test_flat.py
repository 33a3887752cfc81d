"""One thread for each iteration: vectors, stencils, transposes, reductions and histograms."""

import numpy as np
import pytest
from agreement import whole
from on_device import fast_ptx, on_device, traffic_of

import kdsl
from kdsl.rewrites.gpu import indices, launches


def singles(*shape):
    return whole(*shape, dtype=np.float32)


@on_device(
    (singles(0), singles(0)),
    (singles(3), singles(3)),
    (singles(2503), singles(2503)),
    lambda: (singles(2504)[1:], singles(2503)),
    lambda: (singles(2503), singles(2505)[2:]),
)
def test_a_vector_with_any_length_and_alignment(x, out):
    for i in kdsl.parallel(len(x)):
        out[i] += 2 * x[i] + np.float32(i)


def test_aligned_accesses_take_sixteen_bytes_and_need_no_division():
    ptx = fast_ptx(test_a_vector_with_any_length_and_alignment.function, singles(4), singles(4))
    assert "ld.global.nc.v4.b32" in ptx and "st.global.v4.b32" in ptx and "div." not in ptx


@on_device(*((whole(70, dtype=np.uint8, low=0), singles(70), at) for at in (0, 1, 4)))
def test_an_offset_counts_towards_alignment(x, out, at):
    for i in kdsl.parallel(4, 64):
        out[i + at] = x[i - at]


@on_device(
    (singles(5, 7, 12), singles(5, 7, 12)),
    (singles(9, 31, 5), singles(9, 31, 5)),
    (singles(4, 0, 4), singles(4, 0, 4)),
    lambda: (singles(3, 4, 10)[:, :, :8], singles(3, 4, 8)),
)
def test_three_axes(x, out):
    for i, j, k in kdsl.parallel(x.shape):
        out[i, j, k] = x[i, j, k] + np.float32(100 * i + 10 * j + k)


def test_more_iterations_than_the_grid_or_32_bits_hold(monkeypatch):
    monkeypatch.setattr(launches, "MOST_BLOCK_BITS", 1)
    monkeypatch.setattr(indices, "NARROW_BITS", 8)
    kernel = kdsl.kernel(test_three_axes.function, target="sim", cache=False)
    for shape, blocks in (((3, 7, 12), [1]), ((3, 31, 12), [2, 2, 1])):
        assert [launch[1] for launch in traffic_of(kernel, singles(*shape), singles(*shape)).launches] == blocks


def test_an_empty_inner_loop_launches_nothing():
    assert not traffic_of(test_three_axes.function, singles(4, 0, 4), singles(4, 0, 4)).launches


def scaled(x, out):
    for i in kdsl.parallel(x.shape[0]):
        for j in range(x.shape[1]):
            out[i, j] = 3 * x[i, j]


def test_the_unit_axis_goes_to_neighbouring_threads():
    arguments = [np.asfortranarray(singles(8, 5)) for _ in range(2)]
    traffic_of(scaled, *arguments)
    assert "st.global.v4.b32" in fast_ptx(scaled, *arguments)


@on_device(*((singles(*shape), singles(*shape)) for shape in ((1, 1), (4, 70), (23, 41))))
def test_a_clamped_stencil(x, out):
    n, m = x.shape
    for i, j in kdsl.parallel(x.shape):
        out[i, j] = x[max(i - 1, 0), j] - x[min(i + 1, n - 1), j] + x[i, (j + 1) % m] * x[i, j]


@on_device(
    (whole(300, dtype=int), 7, 3),
    (whole(300, dtype=int), 1, -(2**29)),
    (whole(300, dtype=int), -7, 2**29),
    (whole(300, dtype=int), 2**31 + 5, 3),
    (whole(300, dtype=int), 64, 2**32),
    (whole(300, dtype=int), 0, 0),
)
def test_indices_are_narrow_only_where_they_fit(out, width, shift):
    n = len(out)
    for i in kdsl.parallel(n):
        out[i] = i // width + 3 * (i % width) + 5 * ((i - shift) % width) + 7 * ((i - 1) % n) + max(i + shift, 9)


def test_a_wrapped_or_divided_index_needs_no_division():
    def shuffle(x, out, width):
        for i in kdsl.parallel(len(x)):
            out[i] = x[(i + 1) % len(x)] + np.float32(i // width)

    ptx = fast_ptx(shuffle, singles(4), singles(4), 2)
    first_stages = ptx[: ptx.rindex("ld.global")]
    assert first_stages.count("div.") + first_stages.count("rem.") <= 4 < first_stages.count("ld.global")


@on_device(
    (singles(37, 7), singles(37, 7)),
    lambda: (singles(37, 8)[:, :7], singles(37, 7)),
    lambda: (singles(38, 7)[1:], singles(37, 7)),
)
def test_a_vector_leaves_its_row_only_if_the_next_follows(x, out):
    for i, j in kdsl.parallel(x.shape):
        out[i, j] += 3 * x[i, j]


def test_odd_rows_that_follow_each_other_go_by_vectors():
    arguments = singles(201, 7), singles(201, 7)
    (launch,) = traffic_of(test_a_vector_leaves_its_row_only_if_the_next_follows.function, *arguments).launches
    assert launch[1] == -(-201 * 7 // 4 // 256)


def convolve(image, taps, out):
    for i, j in kdsl.parallel(out.shape):
        total = np.float32(0)
        for u in range(taps.shape[0]):
            for v in range(taps.shape[1]):
                total += taps[u, v] * image[i + u, j + v]
        out[i, j] = total


test_a_small_convolution = on_device((singles(9, 12), singles(5, 6), singles(5, 7)))(convolve)


def test_a_large_convolution():
    image, taps, out = singles(183, 187), singles(2, 3), singles(182, 185)
    kdsl.kernel(convolve, target="sim")(image, taps, out)
    assert np.array_equal(out, sum(taps[u, v] * image[u : u + 182, v : v + 185] for u in range(2) for v in range(3)))


@on_device(*((singles(2, m, n), singles(2, n, m)) for n, m in ((3, 50), (16, 17), (70, 65))))
def test_a_transposition(x, out):
    total = 0.0
    for batch, i, j in kdsl.parallel(out.shape):
        out[batch, i, j] += x[batch, j, i]
        total += float(x[batch, j, i]) * i
    return total


def assigned(x, out):
    out[:] = x.T


def added(x, out):
    out += 2 * x.T


@pytest.mark.parametrize("function", [assigned, added])
def test_an_assignment_across_layouts_is_one_launch_with_no_temporary(function):
    x, out = singles(70, 90), singles(90, 70)
    assert len(kdsl.kernel(function).lower(x, out, target="cuda").launches()) == 1
    for target in ("cpu", "sim"):
        for make in (lambda: (x.copy(), out.copy()), lambda: (x[:, :70].copy(),) * 2):
            expected, found = make(), make()
            function(*expected)
            kdsl.kernel(function, target=target)(*found)
            np.testing.assert_array_equal(found[1], expected[1])


def test_a_transposition_is_staged():
    assert "st.shared.b32" in fast_ptx(scaled, np.asfortranarray(singles(8, 5)), singles(8, 5))


@on_device((whole(0),), (whole(5),), (whole(3001),), (np.array([np.nan, 1, np.nan]),))
def test_reductions_of_each_kind(x):
    total, count, top, found = 1.0, 2, -3.0, False
    for i in kdsl.parallel(len(x)):
        total += x[i]
        top = max(top, x[i])
        if x[i] == 7:
            count += 1
            found = True
    return float(total), count, float(top), found


def keys(count, bins):
    return whole(count, dtype=np.int32, low=0, high=bins)


@on_device(
    (keys(40, 6), whole(6, dtype=int), whole(2, 3), whole(6, dtype=np.int32)),
    (keys(2001, 6), whole(6, dtype=int), whole(2, 3), whole(6, dtype=np.int32)),
    (keys(2001, 7), whole(6, dtype=int), whole(2, 3), whole(6, dtype=np.int32)),
)
def test_histograms(keys, counts, sums, last):
    for i in kdsl.parallel(len(keys)):
        counts[keys[i]] -= 3
        sums[keys[i] % 2, keys[i] // 2] += i
        last[keys[i]] = max(last[keys[i]], np.int32(i - 2000))


@pytest.mark.parametrize(("bins", "private"), [(6, True), (3000, False)])
def test_only_a_small_histogram_is_private(bins, private):
    def count(keys, counts):
        for i in kdsl.parallel(len(keys)):
            counts[keys[i]] += 1

    (launch,) = traffic_of(count, keys(1000, bins), whole(bins, dtype=int)).launches
    assert bool(launch[3]) == private


@on_device((whole(300, 5), whole(300)), (whole(3, 0), whole(3)))
def test_each_thread_has_its_own_arrays(x, out):
    for i in kdsl.parallel(len(x)):
        level = np.zeros(x.shape[1])
        for _ in range(i % 4):
            following = np.empty(len(level))
            for j in range(len(level)):
                following[j] = level[j - 1] + x[i, j]
            level = following
        for j in range(len(level)):
            out[i] = 2 * out[i] + level[j]


@on_device((keys(9, 5), whole(9)))
def test_an_array_whose_size_has_no_bound(sizes, out):
    for i in kdsl.parallel(len(sizes)):
        row = np.empty(sizes[i] + 1)
        for j in range(len(row)):
            row[j] = j * i
        out[i] = row[len(row) // 2]

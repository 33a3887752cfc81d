"""`blocks` and `threads` loops, and the arrays that a block makes."""

import re

import numpy as np
import pytest
from agreement import fast_ir, like_python, whole
from on_device import DEVICE_TARGETS, fast_ptx, on_device, traffic_of

import kdsl


def singles(*shape):
    return whole(*shape, dtype=np.float32)


def barriers(function, *arguments):
    return fast_ir(function, *arguments, target="cuda").count("device.barrier")


def tiled_product(a, b, out, size: kdsl.Static[int]):
    (rows, depth), columns = a.shape, b.shape[1]
    for down, across in kdsl.blocks((-(-rows // size), -(-columns // size))):
        left, right = kdsl.shared((size, size), a.dtype), kdsl.shared((size, size), a.dtype)
        total = np.zeros((size, size), a.dtype)
        for start in range(0, depth, size):
            for i, j in kdsl.threads((size, size)):
                row, column = down * size + i, across * size + j
                left[i, j] = a[row, start + j] if row < rows and start + j < depth else 0
                right[i, j] = b[start + i, column] if start + i < depth and column < columns else 0
            for i, j in kdsl.threads((size, size)):
                for k in range(size):
                    total[i, j] += left[i, k] * right[k, j]
        for i, j in kdsl.threads((size, size)):
            if down * size + i < rows and across * size + j < columns:
                out[down * size + i, across * size + j] = total[i, j]


PRODUCT = singles(19, 45), singles(45, 21), singles(19, 21)
test_a_tiled_product = like_python((*PRODUCT, 16), (singles(0, 2), singles(2, 3), singles(0, 3), 16))(tiled_product)


@pytest.mark.parametrize(("size", "threads"), [(3, 32), (9, 96), (40, 1024)])
def test_the_block_has_the_threads_that_its_loops_name(size, threads):
    (launch,) = traffic_of(tiled_product, *PRODUCT, size).launches
    assert launch[1:] == (-(-19 // size) * -(-21 // size), threads, 2 * -(-size * size // 4) * 16)


def test_totals_stay_in_registers_between_two_barriers():
    ptx = fast_ptx(tiled_product, *PRODUCT, 16)
    assert ".maxntid 256" in ptx and ".local" not in ptx
    assert barriers(tiled_product, *PRODUCT, 16) == 2


@on_device((singles(2, 32, 24), singles(2, 32, 24)))
def test_a_thread_keeps_a_window_of_an_array(x, out):
    for n in kdsl.blocks(len(x)):
        near, far, deep = np.ones((32, 24), np.float32), np.zeros((32, 24), np.float32), np.zeros((8, 8, 3), int)
        flat = np.zeros(64)
        for step in range(x.shape[0]):
            for i, j in kdsl.threads((8, 8)):
                flat[8 * i + j] += step
                for a in range(4):
                    for c in range(3):
                        near[4 * i + a, 3 * j + c] += x[step, i + a, j + c]
                        far[i + 8 * a, j + 8 * c] += x[n, i + a, j + c] + flat[8 * i + j]
                        deep[i, j, c] += a
        for i, j in kdsl.threads((8, 8)):
            for a in range(4):
                for c in range(3):
                    near[4 * i + a, 3 * j + c] *= far[i + 8 * a, j + 8 * c] + deep[i, j, c]
        out[n, :32, :24] = near


def test_such_windows_are_registers():
    ptx = fast_ptx(test_a_thread_keeps_a_window_of_an_array.function, singles(2, 32, 24), singles(2, 32, 24))
    assert not re.search(r"\.local|\.shared|bar\.", ptx)


@like_python((whole(3, 70),))
def test_arrays_that_threads_exchange_are_shared(x):
    for n in kdsl.blocks(len(x)):
        turned, wide = np.empty(70), np.zeros(141)
        for t in kdsl.threads(70):
            turned[t] = x[n, t]
            wide[2 * t + 1] = t
        for t in kdsl.threads(70):
            x[n, t] = turned[69 - t] + wide[2 * t + 1] * wide[2 * t + 2] + wide[2 * t + 3 if t < 69 else 1]


@like_python(*((whole(*shape), whole(shape[0])) for shape in ((0, 4), (2, 0), (3, 45), (2, 2500), (1, 4096))))
def test_reductions_across_threads(x, tops):
    for row in kdsl.blocks(len(x)):
        total, top = 1.0, -99.0
        for j in kdsl.threads(x.shape[1]):
            total += x[row, j]
            top = max(top, x[row, j])
        tops[row] += top
        for j in kdsl.threads(x.shape[1]):
            x[row, j] = x[row, j] * total + tops[row]


def test_they_shuffle():
    assert "shfl.sync" in fast_ptx(test_exact_extents.function, whole(2, 96), 96)


@on_device(*((whole(5, size), size) for size in (96, 3000, 40_000)))
def test_exact_extents(x, size: kdsl.Static[int]):
    everything, found = 0.0, False
    for row in kdsl.blocks(len(x)):
        total = 0.0
        for j in kdsl.threads(size):
            total += x[row, j]
            if x[row, j] == 8:
                found = True
        x[row, 0] = total
        everything += total
    return everything, found


@like_python((whole(1000), whole(8)))
def test_a_tree_in_a_while_loop(x, out):
    for n in kdsl.blocks(len(out)):
        part = kdsl.shared(128, float)
        for t in kdsl.threads(128):
            part[t] = x[n * 128 + t] if n * 128 + t < len(x) else 0.0
        half = 64
        while half:
            for t in kdsl.threads(half):
                part[t] += part[t + half]
            half //= 2
        out[n] = part[0]


@like_python((whole(2, 50), 0), (whole(2, 50), 1), (whole(2, 50), 4))
def test_arrays_that_a_loop_swaps_or_makes_again(x, steps):
    for n in kdsl.blocks(len(x)):
        old, new = kdsl.shared(50, float), kdsl.shared(50, float)
        old[:] = x[n, :50]
        growing = x[n, :1].copy()
        for step in range(steps):
            for t in kdsl.threads(50):
                new[t] = old[t - 1] + old[t] + growing[step]
            old, new = new, old
            growing = old[: step + 2] + growing[-1]
        x[n, :50] = old


def own_elements(x, out):
    for n in kdsl.blocks(len(x)):
        kept = kdsl.shared(64, float)
        for t in kdsl.threads(64):
            kept[t] = out[n, t] = x[n, t]
        for _ in range(len(x)):
            for t in kdsl.threads(64):
                kept[t] += x[n, 63 - t]
        for t in kdsl.threads(64):
            out[n, t] += kept[t]


def sliding(x):
    for n in kdsl.blocks(len(x)):
        for start in range(x.shape[1] - 64):
            for t in kdsl.threads(64):
                x[n, start + t] += t


def test_threads_that_keep_to_their_own_elements_need_no_barrier():
    traffic_of(own_elements, whole(3, 64), whole(3, 64))
    assert barriers(own_elements, whole(3, 64), whole(3, 64)) == 0


def test_but_they_do_if_those_move_from_one_iteration_to_the_next():
    traffic_of(sliding, whole(2, 70))
    assert barriers(sliding, whole(2, 70)) == 1


@like_python((whole(40, 33, dtype=int, low=0), np.zeros(9, int), np.zeros(40, int), np.zeros(1, np.int32)))
def test_atomics_and_writes_between_the_loops(x, counts, tops, visits):
    for n in kdsl.blocks(len(x)):
        own = kdsl.shared(9, np.int32)
        own[:] = 0
        top = kdsl.shared(1, int)
        top[0] = -1
        for t in kdsl.threads(x.shape[1]):
            kdsl.atomic_add(own, x[n, t], 1)
            kdsl.atomic_max(top, 0, x[n, t] * t)
        kdsl.atomic_add(visits, 0, 1)
        before = kdsl.atomic_cas(top, 0, top[0], 5)
        for t in kdsl.threads(9):
            kdsl.atomic_add(counts, t, own[t] * (before > 100))
        tops[n] += before + top[0]


@like_python((whole(2, 7, 50), whole(2, 7)), (whole(1, 300, 3), whole(1, 300)))
def test_threads_inside_threads(x, out):
    for n in kdsl.blocks(len(x)):
        for i in kdsl.threads(x.shape[1]):
            total = 0.0
            for j in kdsl.threads(x.shape[2]):
                total += x[n, i, j]
            out[n, i] += total
            for j in kdsl.threads(min(i, x.shape[2])):
                x[n, i, j] = out[n, i]


def reverse_rows(x):
    for n in kdsl.blocks(len(x)):
        row = kdsl.shared(x.shape[1], x.dtype)
        for t in kdsl.threads(len(row)):
            row[t] = x[n, t]
        for t in kdsl.threads(len(row)):
            x[n, t] = row[len(row) - 1 - t]


test_shared_memory_of_run_time_size = like_python((whole(2, 5),), (whole(2, 8000),))(reverse_rows)


@pytest.mark.parametrize("target", DEVICE_TARGETS)
def test_too_much_of_it(target):
    with pytest.raises(RuntimeError, match=r"needs 320000 bytes of shared memory, and this GPU has \d+"):
        kdsl.kernel(reverse_rows, target=target)(whole(1, 40_000))


def test_too_much_of_a_constant_size():
    def reverse(x):
        for _ in kdsl.blocks(1):
            row = kdsl.shared(25_000, float)
            row[:] = x
            x[:] = row[::-1]

    kdsl.kernel(reverse).lower(whole(25_000), target="cuda", arch="sm_90").ptx()
    with pytest.raises(kdsl.CompileError, match="needs 200000 bytes of shared memory, and sm_80 has 166912"):
        kdsl.kernel(reverse).lower(whole(25_000), target="cuda", arch="sm_80").ptx()


@like_python((whole(2, 30),), (whole(2, 40_000),))
def test_other_arrays_of_any_size(x):
    for n in kdsl.blocks(len(x)):
        turned = x[n, ::-1].copy()
        x[n] = turned + x[n] * turned[0]


@like_python((whole(2, 40), np.arange(40)), (whole(2, 40), np.arange(40) + 1))
def test_a_check_that_fails_before_a_barrier(x, where):
    for n in kdsl.blocks(len(x)):
        row = kdsl.shared(40, float)
        for t in kdsl.threads(40):
            row[t] = x[n, where[t]]
        for t in kdsl.threads(40):
            x[n, t] = row[39 - t]


def strided_by_the_grid(x, y):
    for n in kdsl.blocks(3):
        for t in kdsl.threads(32):
            for i in range(n * 32 + t, len(x), 3 * 32):
                y[i] += x[i]


def by_run_time_tiles(x, y, size):
    for n in kdsl.blocks(-(-len(x) // size)):
        for t in kdsl.threads(size):
            if (i := n * size + t) < len(x):
                y[i] += x[i]


@pytest.mark.parametrize(("function", "more"), [(strided_by_the_grid, ()), (by_run_time_tiles, (48,))])
def test_the_usual_ways_to_number_threads_need_no_check_and_no_atomic(function, more):
    traffic_of(function, whole(300), whole(300, seed=1), *more)
    assert not re.search(r"kd\.(index|update)", fast_ir(function, whole(300), whole(300), *more, target="cuda"))


@like_python((whole(200), whole(200)))
def test_sweeps_that_overlap_still_add_up(x, y):
    for n in kdsl.blocks(3):
        for t in kdsl.threads(32):
            for i in range(n * 32 + t, len(x), 2 * 32):
                y[i] += x[i]


test_run_time_tiles = like_python(*((whole(70), whole(70), size) for size in (0, -3, 1, 1 << 17)))(by_run_time_tiles)


@like_python(*((whole(3, 5), np.arange(40) % 3, whole(40, 5), stop) for stop in (5, 9)))
def test_blocks_that_add_to_the_same_row(totals, keys, x, stop):
    for n in kdsl.blocks(len(x)):
        totals[keys[n]] = totals[keys[n]] + x[n, :stop]


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_read_of_unwritten_shared_memory_names_the_line_that_made_it(dynamic):
    def leaves_one_out(x):
        for block in kdsl.blocks(len(x)):
            tile = kdsl.shared(x.shape[1] if dynamic else 40, x.dtype)
            for t in kdsl.threads(39):
                tile[t] = x[block, t]
            x[block, 0] = tile.sum()

    with pytest.raises(kdsl.RaceError, match=r"made here:\n.*\n +tile = kdsl.shared"):
        kdsl.kernel(leaves_one_out, target="sim")(singles(2, 40))

"""Teams of threads for the iterations of an outer loop."""

import numpy as np
import pytest
from agreement import whole
from on_device import DEVICE_TARGETS, fast_ptx, on_device, traffic_of

import kdsl

# From a thread for a row to several blocks; aligned and not.
SHAPES = ((0, 4), (2, 0), (300, 1), (70, 8), (9, 37), (5, 200), (3, 1028), (2, 1501), (1, 4100), (2, 17001))


def singles(*shape):
    return whole(*shape, dtype=np.float32)


@on_device(*((singles(*shape), singles(shape[1]), singles(*shape), singles(shape[0])) for shape in SHAPES))
def test_several_loops_over_a_row(x, gain, out, tops):
    for i in kdsl.parallel(len(x)):
        top = np.float32(-20)
        for j in range(x.shape[1]):
            top = max(top, x[i, j])
        tops[i] = top
        total = np.float32(1)
        for j in range(x.shape[1]):
            out[i, j] = x[i, j] - top
            total += out[i, j]
        for j in range(x.shape[1]):
            out[i, j] = out[i, j] * gain[j] + total


def test_a_row_that_fits_the_registers_is_read_and_written_once():
    arguments = singles(2, 8), singles(8), singles(2, 8), singles(2)
    first = fast_ptx(test_several_loops_over_a_row.function, *arguments).split(".maxntid")[1]
    assert first.count("ld.global.nc.v4") == 16  # eight vectors each of x and gain
    assert first.index("st.global.v4") > first.rindex("ld.global")
    assert "ld.global.v4" not in first and ".local" not in first and "shfl.sync" in first


@pytest.mark.parametrize(("length", "rows_in_a_block"), [(256, 8), (2048, 1)])
def test_a_row_gets_a_warp_or_a_block(length, rows_in_a_block):
    (launch,) = traffic_of(lambda x: x.max(axis=1), singles(16, length)).launches
    assert launch[1] == 16 // rows_in_a_block


def test_long_rows_are_split_among_blocks():
    arguments = singles(1, 17000), singles(17000), singles(1, 17000), singles(1)
    launches = traffic_of(test_several_loops_over_a_row.function, *arguments).launches
    assert [launch[1] for launch in launches] == [4, 4, 4, 1]


def test_long_rows_are_split_though_they_make_arrays_and_add_to_a_total():
    def centre(x, out):
        total = 1.0
        for i in kdsl.parallel(len(x)):
            own, top = np.empty(x.shape[1]), 0.0
            for j in range(x.shape[1]):
                own[j] = 2 * x[i, j]
                top = max(top, own[j])
            for j in range(x.shape[1]):
                out[i, j] = own[x.shape[1] - 1 - j] - top
                total += out[i, j]
        return float(total)

    assert traffic_of(centre, whole(2, 9000), whole(2, 9000)).launches[0][1] > 2


@on_device(*((whole(*shape), whole(shape[1])) for shape in ((0, 3), (1, 300), (50, 40), (700, 33), (9000, 2))))
def test_columns(x, out):
    for j in kdsl.parallel(x.shape[1]):
        total, least = 0.0, 0.0
        for i in range(x.shape[0]):
            total += x[i, j]
            least = min(least, x[i, j])
        out[j] += total * least


@on_device(*((whole(n, m), whole(n, m)) for n, m in ((40, 5), (3, 100), (2, 1100))))
def test_a_loop_reads_what_other_threads_wrote(x, out):
    for i in kdsl.parallel(len(x)):
        for _ in range(x.shape[0] % 3 + 1):
            for j in range(x.shape[1]):
                out[i, j] = x[i, x.shape[1] - 1 - j] + 1
            x[i, 0] = out[i, 1]
            for j in range(1, x.shape[1]):
                x[i, j] = out[i, j - 1] + x[i, 0]


@on_device(*((whole(n, m), whole(n)) for n, m in ((70, 4), (9, 45), (3, 600))))
def test_rows_that_take_different_ways(x, out):
    steps = 0
    for i in kdsl.parallel(len(x)):
        if out[i] > -5:
            size = 1000.0
            while size > 2 * x.shape[1]:
                size = 0.0
                for j in range(x.shape[1]):
                    x[i, j] //= 2
                    size += abs(x[i, j])
                steps += 1
            out[i] = size
    return steps


@on_device(*((whole(n, m), whole(n)) for n, m in ((33, 6), (3, 1200))))
def test_the_leader_runs_what_is_serial(x, out):
    for i in kdsl.parallel(len(x)):
        running = 0.0
        for j in range(x.shape[1]):
            running = x[i, j] - running
            x[i, j] = running
        total = 0.0
        for j in range(x.shape[1]):
            total += x[i, j] * running
        out[i] = total


@on_device((whole(2, 3),), (whole(90, 3),))
def test_a_triangle_that_sums_into_one_total(points):
    total = 0.0
    for i in kdsl.parallel(len(points)):
        for j in range(i):
            total += points[i, 0] * points[j, 1] + points[j, 2]
    return total


@on_device(*((singles(n, m), singles(k, m), whole(n, dtype=int)) for n, m, k in ((50, 8, 5), (7, 3, 4), (5, 72, 0))))
def test_a_row_that_a_serial_loop_reads_again(points, centres, out):
    for i in kdsl.parallel(len(points)):
        best = np.float32(1e9)
        for c in range(len(centres)):
            distance = np.float32(0)
            for d in range(points.shape[1]):
                distance += (points[i, d] - centres[c, d]) ** 2
            if distance < best:
                best, out[i] = distance, c


@on_device(*((singles(n, m), singles(n, m)) for n, m in ((70, 8), (5, 301), (2, 4100))))
def test_a_team_shares_its_arrays(x, out):
    for i in kdsl.parallel(len(x)):
        own, reversed_ = np.empty(x.shape[1], np.float32), np.empty(x.shape[1], np.float32)
        for j in range(x.shape[1]):
            own[j] = 2 * x[i, j]
            reversed_[x.shape[1] - 1 - j] = x[i, j]
        for j in range(x.shape[1]):
            out[i, j] = own[j] - reversed_[j]


@on_device(*((whole(n, m, dtype=int, low=1), whole(n, dtype=int)) for n, m in ((3, 5), (3, 300))))
def test_an_idle_team_fails_no_check(x, out):
    for i in kdsl.parallel(len(x)):
        total = 0
        for j in range(x.shape[1]):
            total += int(x[i, j])
        out[i] = 10**6 // total


@pytest.mark.parametrize("target", DEVICE_TARGETS)
def test_a_failing_check_stops_its_team(target):
    @kdsl.kernel(target=target)
    def gather(where, x, out):
        for i in kdsl.parallel(len(where)):
            furthest = 0
            for j in range(where.shape[1]):
                furthest = max(furthest, int(x[where[i, j]]))
            for j in range(where.shape[1]):
                out[i, j] = furthest

    for length in (3, 20, 3000):
        where = np.zeros((5, length), int)
        where[3, length // 2] = 9
        with pytest.raises(IndexError, match="index 9 is out of bounds"):
            gather(where, np.ones(9), np.zeros((5, length)))
        where[3] = 1
        gather(where, np.arange(9.0), out := np.ones((5, length)))
        assert out.sum() == out[3].sum() == length

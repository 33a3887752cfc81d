"""Serial code between parallel loops, and what of it the host sees."""

import pytest
from agreement import whole
from on_device import on_device, traffic_of

import kdsl

LONG = 4200  # too long for one block


@on_device((whole(0), whole(0)), (whole(9), whole(9)))
def test_a_total_is_used_by_the_next_loop(x, out):
    total = 3.0
    for i in kdsl.parallel(len(x)):
        total += x[i]
    scale = 1 / total if total > 0 else abs(total) ** 0.5
    for i in kdsl.parallel(len(x)):
        out[i] = x[i] * scale


@on_device((0, whole(5)), (3, whole(5)), (3, whole(LONG)))
def test_a_loop_carries_totals(steps, x):
    previous, older, count = 1.0, 2.0, 0
    for _ in range(steps):
        total = 0.0
        for i in kdsl.parallel(len(x)):
            total += x[i] % 3
        for i in kdsl.parallel(len(x)):
            x[i] += older - count
        previous, older, count = total, previous, count + 1
    return float(previous)


@on_device((whole(5),), (whole(LONG),))
def test_a_while_loop_tests_one_total_and_carries_another(x):
    size, first = 1e9, 0.0
    while size > len(x):
        size = 0.0
        for i in kdsl.parallel(len(x)):
            x[i] //= 2
            size += abs(x[i])
        first += x[0]
    x[1] = first


@on_device((whole(6), whole(6)), (whole(1), whole(1)))
def test_a_scan_between_parallel_loops(x, out):
    for i in kdsl.parallel(len(x)):
        out[i] = x[i] ** 2
    running, half = out[0], len(x) // 2
    for i in range(1, len(x)):
        running += out[i]
        out[i] = running
    for i in kdsl.parallel(half):
        out[i] -= running


@pytest.mark.parametrize(
    ("test", "arguments", "fetches"),
    [
        (test_a_total_is_used_by_the_next_loop, (whole(9), whole(9)), 0),
        (test_a_loop_carries_totals, (3, whole(LONG)), 1),
        (test_a_scan_between_parallel_loops, (whole(6), whole(6)), 0),
    ],
)
def test_the_host_fetches_only_what_it_needs(test, arguments, fetches):
    assert len(traffic_of(test.function, *arguments).fetches) == fetches


@on_device((whole(50, 7),), (whole(3, LONG),))
def test_a_sweep(x):
    for i in range(1, len(x)):
        for j in kdsl.parallel(1, x.shape[1]):
            x[i, j] += x[i - 1, j - 1]


def test_a_sweep_of_short_rows_is_one_launch():
    kernel = kdsl.kernel(test_a_sweep.function, target="sim")
    assert [len(traffic_of(kernel, x).launches) for x in (whole(50, 7), whole(3, LONG))] == [1, 2]

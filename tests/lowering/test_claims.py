"""Races between a kernel's own iterations, which `target="sim"` finds whichever threads run them."""

import inspect
import os
import signal
import threading
import time

import numpy as np
import pytest

import kdsl
from kdsl.runtime.gpu.simulator.processor import the_processor


def sim(function):
    return kdsl.kernel(function, target="sim")


@sim
def scatter(where, values, out):
    for i in kdsl.parallel(len(where)):
        out[where[i]] = values[i]


@pytest.mark.parametrize(("first", "second"), [(0, 1), (0, 2999), (1500, 1756)])
def test_two_iterations_write_one_element(first, second):
    where, values, out = np.arange(3000)[::-1].copy(), np.arange(3000.0), np.zeros(3000)
    scatter(where, values, out)
    assert (out == values[::-1]).all()
    where[second] = where[first]
    with pytest.raises(kdsl.RaceError, match=rf"race for `out\[{where[first]}\]`"):
        scatter(where, values, out)
    values[second] = values[first]
    scatter(where, values, out)


def test_the_error_has_both_lines_and_the_loop():
    def follow(sources, targets, a):
        for i in kdsl.parallel(len(sources)):
            value = a[sources[i]]
            a[targets[i]] = value + 1

    kernel, a = sim(follow), np.zeros(8)
    kernel(np.array([0, 0, 3]), np.array([1, 2, 3]), a)
    assert a.tolist() == [0, 1, 1, 1, 0, 0, 0, 0]
    with pytest.raises(kdsl.RaceError, match=r"`a\[2\]`") as caught:
        kernel(np.array([0, 0, 2]), np.array([1, 2, 3]), a)
    start = inspect.getsourcelines(follow)[1]
    assert all(f"line {start + below}\n" in str(caught.value) for below in (1, 2, 3))


def test_an_inner_loop_that_one_thread_runs():
    @sim
    def by_rows(where, out):
        for row in kdsl.parallel(len(where)):
            sweep = 0
            while sweep < 2:
                for j in kdsl.parallel(where[row, sweep, 0], where.shape[2]):
                    out[row, where[row, sweep, j]] = j + sweep
                sweep += 1

    # Rows, and the sweeps of a row, all use the same columns.
    where, out = np.array([[[0, 1, 2, 3], [0, 3, 2, 1]]] * 5), np.zeros((5, 4), int)
    by_rows(where, out)
    assert out.tolist() == [[1, 4, 3, 2]] * 5
    where[3, 1, 2] = 3
    with pytest.raises(kdsl.RaceError, match=r"`out\[3, 3\]`"):
        by_rows(where, out)


def test_a_reducing_loop_gives_many_iterations_to_a_thread():
    @sim
    def scatter_and_count(where, out):
        count = 0
        for i in kdsl.parallel(len(where)):
            if where[i] >= 0:
                out[where[i]] = i
                count += 1
        return count

    where = np.full(2**19 + 1, -1)
    where[[0, -1]] = 0, 1
    assert scatter_and_count(where, np.zeros(2, int)) == 2
    where[-1] = 0
    with pytest.raises(kdsl.RaceError, match=r"`out\[0\]`"):
        scatter_and_count(where, np.zeros(2, int))


def test_reductions_flags_and_successive_loops_are_no_races():
    def tally(keys, counts, seen, last):
        for step in range(2):
            for i in kdsl.parallel(len(keys)):
                counts[keys[i]] += 1
                seen[keys[i]] = True
                last[(i + step) % len(keys)] = i

    keys = np.arange(1000) % 7
    ours, theirs = ((np.zeros(7, int), np.zeros(7, bool), np.zeros(1000, int)) for _ in range(2))
    sim(tally)(keys, *ours)
    tally(keys, *theirs)
    np.testing.assert_equal(ours, theirs)


def test_a_loop_that_was_made_serial_gives_pythons_result():
    def double_and_add(keys, out):
        for i in kdsl.parallel(len(keys)):
            out[keys[i]] = out[keys[i]] * 2 + i

    keys, ours, theirs = np.arange(30) % 4, np.zeros(4, int), np.zeros(4, int)
    sim(double_and_add)(keys, ours)
    double_and_add(keys, theirs)
    assert ours.tolist() == theirs.tolist()


def test_ctrl_c_ends_a_launch_that_would_never_end():
    @sim
    def spin(x):
        for i in kdsl.parallel(len(x)):
            while x[i] % 2:
                x[i] += 2

    def interrupt():
        while not the_processor()._is_busy:
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)

    spin(np.zeros(9, int))
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        spin(np.ones(9, int))
    spin(np.zeros(9, int))

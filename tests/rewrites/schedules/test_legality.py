"""A step that could change a result is refused, with the reason and the line."""

import numpy as np
import pytest
from agreement import assert_agrees, marked_line, whole
from random_schedules import accumulate, total_then_store

import kdsl

GRID = whole(9, 9), whole(9, 9, seed=1)
PRODUCT = *GRID, whole(9, 9, seed=2)


def illegal(plan, saying, arguments=GRID, **options):
    def make_test(function):
        def test():
            with pytest.raises(kdsl.ScheduleError, match=saying) as caught:
                kdsl.kernel(function, schedule=plan, **options).lower(*arguments)
            assert f"line {marked_line(function)[0]}\n" in str(caught.value)

        return test

    return make_test


def skewed(a, b):
    for i in range(1, a.shape[0]):
        for j in range(a.shape[1] - 1):
            a[i, j] = a[i - 1, j + 1] + 1  # <-


_SKEW = "dependence: an iteration of `i` writes an element of `a` that a later one reads"
test_reorder = illegal(lambda s: s.reorder("j", "i"), rf"reorder\('j', 'i'\): .*{_SKEW}")(skewed)
test_tile = illegal(lambda s: s.tile("i", "j", 4, 4), _SKEW)(skewed)
test_parallelize = illegal(lambda s: s.parallelize("i"), _SKEW)(skewed)
test_vectorize = illegal(lambda s: s.vectorize(s.split("i", 4)[1]), _SKEW)(skewed)
test_bind = illegal(lambda s: s.bind(s.fuse("i", "j"), "block.x"), _SKEW)(skewed)
test_a_tile_turned_inside_out = illegal(lambda s: s.reorder(*s.split("i", 4)[::-1]), _SKEW)(skewed)
test_a_copy_with_an_element_twice = illegal(lambda s: s.stage("a", s.split("i", 2)[0]), "twice")(skewed)
test_in_any_version = illegal(lambda s: s.parallelize("i"), _SKEW, (GRID[0], GRID[0][1:]))(skewed)
test_unoptimised = illegal(lambda s: s.parallelize("i"), _SKEW, optimise=False)(skewed)


@illegal(lambda s: s.vectorize(s.split("j", 8)[1]), "`j` writes an element of `a`")
def test_lanes_beyond_the_distance(a, b):
    for j in range(7, a.shape[1]):
        a[0, j] = a[0, j - 7]  # <-


@illegal(lambda s: (s.vectorize("j"), s.reorder("j", "i")), "reorder.*`j` cannot run at once")
def test_a_later_step_spoils_an_earlier(a, b):
    for i in range(1, a.shape[0]):
        for j in range(1, a.shape[1]):
            a[i, j] = a[i - 1, j - 1]  # <-


@illegal(lambda s: s.reorder("j", "i"), "pull the loop apart")
def test_pulling_statements_apart(a, b):
    for i in range(1, a.shape[0]):
        b[i, 0] = a[i - 1, 0]  # <-
        for j in range(a.shape[1]):
            a[i, j] = b[i, 0] + j


@illegal(lambda s: s.reorder("j", "i"), "`value` passes from one iteration of `i`")
def test_a_carried_variable(a, b):
    value = 0.0
    for i in range(a.shape[0]):  # <-
        for j in range(a.shape[1]):
            value = value * 0.5 + a[i, j]
    return value


@illegal(lambda s: s.vectorize("j"), "`strict=True` keeps its order", strict=True)
def test_a_strict_sum(a, b):
    for j in range(a.shape[1]):
        b[0, 0] += a[0, j]  # <-


@illegal(lambda s: s.reorder("j", "i"), "bounds of `j` are computed in `i`")
def test_a_triangle(a, b):
    for i in range(len(a)):
        for j in range(i):  # <-
            a[i, j] = 0


@illegal(lambda s: s.parallelize("i"), "kd.print")
def test_printing(a, b):
    for i in range(len(a)):
        print(i)  # <-


def divide(a, b):
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            a[i, j] += b[int(b[i, j]), j]  # <-


test_errors_in_order = illegal(lambda s: s.reorder("j", "i"), "dependence between errors.*checks=False")(divide)
test_staging_by_data = illegal(lambda s: s.stage("b", "i"), "not known which elements of `b`")(divide)


def test_unchecked_has_no_errors():
    kernel = kdsl.kernel(divide, schedule=lambda s: s.reorder("j", "i"), checks=False)
    assert_agrees(kernel, GRID)


@illegal(lambda s: s.stage("a", "i"), "could reach `a` itself")
def test_a_copy_that_is_bypassed(a, b):
    either = a if b[0, 0] > 0 else b
    for i in range(len(a)):
        a[i, 0] += 1
        either[i, 0] += 1  # <-


@illegal(lambda s: (s.parallelize("j"), s.stage("b", "j")), "`j` cannot run at once")
def test_copies_of_a_total(a, b):
    for j in range(a.shape[1]):
        b[0, 0] += a[0, j]  # <-


@illegal(lambda s: s.reorder("j", "i"), "`row`, an array")
def test_an_array_for_each_iteration(a, b):
    for i in range(len(a)):
        row = np.empty(100)  # <-
        for j in range(100):
            row[j] = j
            a[i, 0] += row[j // 2]


@pytest.mark.parametrize(
    ("plan", "saying"),
    [
        (lambda s: s.unroll("q"), "no loop 'q'. The loops are `i`, `j`, `k`."),
        (lambda s: s.unroll("j#2"), "no loop 'j#2'"),
        (lambda s: s.unroll(s.split("i", 4)), r"no loop \('i.outer', 'i.inner'\)"),
        (lambda s: (s.split("i", 4), s.unroll("i")), "`i` has become `i.outer`, `i.inner`"),
        (lambda s: s.stage("c", at="k"), "no array 'c'. It uses .*`a`"),
        (lambda s: s.split("i", 0), "whole number"),
        (lambda s: s.split("i", 2.0), "whole number"),
        (lambda s: s.prefetch("a", "k", -1), "whole number"),
        (lambda s: s.reorder("i", "i"), "named twice"),
        (lambda s: s.reorder(), "names of loops"),
        (lambda s: s.fuse("i", "k"), "directly inside"),
        (lambda s: s.fuse("j", "i"), "directly inside"),
        (lambda s: s.fuse(*s.tile("i", "j", 2**30, 2**30)[2:]), "whole tiles"),
        (lambda s: s.bind("i", "warp.x"), "block.x, block.y"),
        (lambda s: (s.bind("i", "thread.x"), s.bind("j", "block.x")), "cannot stand inside"),
        (lambda s: (s.bind("i", "block.x"), s.bind("j", "block.x")), "cannot both be"),
        (lambda s: (s.vectorize("i"), s.parallelize("j")), "inside the lanes"),
        (lambda s: (s.vectorize("i"), s.stage("a", "j")), "buffer of its own"),
        (lambda s: (s.vectorize("j"), s.unroll("j")), "both unroll and vectorize"),
        (lambda s: (s.parallelize("i"), s.split("i", 2)), "Split and fuse loops before"),
        (lambda s: s.unroll(s.split("i", 2000)[1]), "2000 copies"),
    ],
)
def test_bad_steps(plan, saying):
    with pytest.raises(kdsl.ScheduleError, match=saying):
        kdsl.kernel(accumulate, schedule=plan)(*PRODUCT)


def test_fusing_past_a_statement():
    with pytest.raises(kdsl.ScheduleError, match="and alone"):
        kdsl.kernel(total_then_store, schedule=lambda s: s.fuse("j", "k"))(*PRODUCT)


def test_array_expressions_have_no_names():
    with pytest.raises(kdsl.ScheduleError, match="none that can be named"):
        kdsl.kernel(lambda a, b: np.cumsum(a @ b), schedule=lambda s: s.unroll("i"))(*GRID)


def test_a_refused_step_changes_nothing():
    def plan(s):
        with pytest.raises(kdsl.CompileError):
            s.tile("i", "j", 4, 4)
        assert s.loops == ("i", "j")
        s.vectorize("j")

    assert_agrees(kdsl.kernel(skewed, schedule=plan), GRID)

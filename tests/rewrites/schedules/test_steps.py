"""Each step keeps the result, for any extents, and does what it says."""

import re

import numpy as np
import pytest
from agreement import assert_agrees, fast_ir, like_python, whole
from random_schedules import accumulate, total_then_store

import kdsl

f32 = np.float32
SIZES = (8, 32, 4), (13, 37, 7), (3, 5, 1), (0, 17, 2), (5, 0, 2), (9, 17, 0)
PRODUCTS = [(whole(n, p, dtype=f32), whole(p, m, dtype=f32), whole(n, m, dtype=f32, seed=1)) for n, m, p in SIZES]
GRIDS = [(whole(n, m), whole(n, m, seed=1)) for n, m, _ in SIZES]


def register_tile(s):
    io, jo, ii, ji = s.tile("i", "j", 4, 16)
    s.reorder("k", ii, ji)
    s.parallelize(io)
    s.unroll(ii)
    s.vectorize(ji)
    return jo


def staged_tile(s):
    s.stage("out", at=register_tile(s))
    s.prefetch("b", at="k", distance=8)


def scheduled(function, plan, *arguments, **where):
    text = fast_ir(function, *arguments, options={"schedule": plan}, **where)
    assert "kd.unscheduled" not in text
    return text


test_a_register_tile = like_python(*PRODUCTS, schedule=staged_tile)(accumulate)
test_a_variable_gets_a_buffer = like_python(*PRODUCTS, schedule=register_tile, strict=True)(total_then_store)


@pytest.mark.parametrize(("function", "plan"), [(accumulate, staged_tile), (total_then_store, register_tile)])
def test_a_whole_tile_is_registers_without_tests(function, plan):
    assembly = kdsl.kernel(function, schedule=plan).lower(*PRODUCTS[1], arch="x86-64-v3").asm()
    blocks = [block for block in re.split(r"^\.LBB\w+:|\n\tj\w+\t", assembly, flags=re.M) if "vfmadd" in block]
    hottest = max(blocks, key=lambda block: block.count("vfmadd"))
    assert hottest.count("vfmadd") == 8 and "%rsp" not in "".join(re.findall(r".*ymm.*", hottest))
    assert ("prefetch" in hottest) == (plan is staged_tile)


def on_a_grid(s):
    io, jo, ii, ji = s.tile("i", "j", 8, 16)
    rows, columns, row, column = s.tile(ii, ji, 2, 2)
    ko, ki = s.split("k", 4)
    s.reorder(ko, rows, columns, ki, row, column)
    for loop, axis in (io, "block.y"), (jo, "block.x"), (rows, "thread.y"), (columns, "thread.x"):
        s.bind(loop, axis)
    s.unroll(row)
    s.unroll(column)
    s.stage("a", at=ko)
    s.stage("b", at=ko)


test_blocks_and_threads = like_python(*PRODUCTS, schedule=on_a_grid)(total_then_store)
test_threads_alone = like_python(*PRODUCTS, schedule=lambda s: s.bind("j", "thread.x"))(accumulate)


def test_blocks_that_are_not_said():
    kernel = kdsl.kernel(add, schedule=lambda s: s.bind(s.split("j", 64)[1], "thread.x"))
    assert kernel.lower(*GRIDS[1], target="cuda").explain().count("iterations gets a block of 64 threads") == 2


def test_what_a_block_keeps_where():
    text = kdsl.kernel(total_then_store, schedule=on_a_grid).lower(*PRODUCTS[1], target="cuda").explain()
    assert "scheduled by hand: bind('j.outer', 'block.x')" in text
    assert text.count("each of its iterations gets a block of 32 threads") == 2
    assert "in registers: `total`" in text and "in shared memory: `a_copy`, `b_copy`" in text


def blocked(s):
    io, jo, ii, ji = s.tile("i", "j", 2, 8)
    ko, ki = s.split("k", 3)
    s.reorder(ko, io, jo, ki, ii, ji)
    s.stage("b", at=ko)
    s.stage("b", at=jo)
    s.stage("a", at=io)
    s.stage("out", at=io)
    s.stage("out", at=jo)
    s.unroll(ki)


test_copies_of_copies = like_python(*PRODUCTS, schedule=blocked)(accumulate)


def test_a_copy_is_packed_in_the_order_of_its_loops():
    def plan(s):
        jo, ji = s.split("j", 16)
        ko, ki = s.split("k", 300)
        s.reorder(jo, ko, "i", ki, ji)
        s.stage("b", at=ko)

    assert re.search(r"%b_copy = kd.alloc \(%c300\w*, %c16", scheduled(accumulate, plan, *PRODUCTS[1]))


def fused_tiles(s):
    io, jo, ii, ji = s.tile("i", "j", 4, 3)
    s.parallelize(s.fuse(io, jo))
    s.vectorize(s.split(s.fuse(ii, ji), 8)[1])


@like_python(*GRIDS, schedule=fused_tiles)
def test_fused_tiles(a, b):
    for i, j in kdsl.parallel(a.shape):
        a[i, j] += b[i, j] * i - j


@like_python(*GRIDS, schedule=lambda s: s.reorder(*s.split("j", 3)[::-1], "i"))
def test_the_inside_of_a_tile_outermost(a, b):
    total = 0.0
    for i in range(2, len(a)):
        for j in range(a.shape[1] - 1, 0, -2):
            total += a[i, j] * b[i - 2, j - 1]
    return float(total)


@like_python(*GRIDS, schedule=lambda s: (s.tile("i", "j", 4, 4), s.unroll("j.inner")))
def test_a_wavefront_in_tiles(a, b):
    for i in range(1, a.shape[0]):
        for j in range(1, a.shape[1]):
            a[i, j] = (a[i - 1, j] + 2 * a[i, j - 1] + b[i, j]) % 11


@like_python((whole(45),), (whole(7),), schedule=lambda s: s.vectorize(s.split("i", 8)[1]))
def test_lanes_within_the_distance_of_a_dependence(x):
    for i in range(8, len(x)):
        x[i] += x[i - 8]


@like_python(*GRIDS, schedule=lambda s: (s.reorder("j#2", "i#2"), s.unroll("j"), s.stage("a", at="i")))
def test_second_loops_and_branches(a, b):
    t = 0
    while t < 2:
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                if j > 0:
                    b[i, j] += a[i, j - 1] + a[i, j]
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                a[i, j] = b[i, j] % 5
        t += 1


@like_python(*GRIDS, schedule=lambda s: s.parallelize(s.split("row_1", 2)[0]))
def test_array_expressions_inside(a, b):
    for row_1 in range(len(a)):
        shifted = a[row_1] + 1
        b[row_1] = shifted * shifted.sum()


KEYS = whole(40, dtype=np.int64, low=-3, high=9)


@like_python((KEYS, whole(9)), (KEYS, whole(5)), (KEYS[:0], whole(0)), schedule=lambda s: s.prefetch("x", "i", 16))
def test_prefetching_a_gather(keys, x):
    total = 0.0
    for i in range(len(keys)):
        total += x[keys[i]]
    return float(total)


@like_python((KEYS, whole(9)), schedule=lambda s: s.parallelize(s.split("i", 16)[0]))
def test_a_histogram(keys, bins):
    for i in kdsl.parallel(len(keys)):
        bins[keys[i]] += i


test_lanes_for_a_sum_in_memory = like_python(*PRODUCTS, schedule=lambda s: s.vectorize("k"))(accumulate)


def add(a, b):
    for i, j in kdsl.parallel(a.shape):
        a[i, j] += b[i, j]


def test_what_is_said_holds():
    text = scheduled(add, lambda s: (s.parallelize("j"), s.vectorize("j")), *GRIDS[1])
    assert text.index("scf.for %i") < text.index("launch.tasks") < text.index("scf.for %j")
    text = scheduled(add, lambda s: s.vectorize("i"), *GRIDS[1])
    assert set(re.findall(r"scf.for %([ij])\w* = \S+ to \S+ step %c[248]", text)) == {"i"}
    text = scheduled(add, lambda s: s.reorder("j", "i"), *GRIDS[1])
    assert text.index("scf.for %j") < text.index("scf.for %i")


def test_what_is_not_said_is_decided():
    text = scheduled(accumulate, lambda s: s.tile("i", "j", 32, 64), *PRODUCTS[1])
    assert "launch.tasks" in text and "simd.load" in text


def test_unrolling():
    def recurrence(x):
        for i in range(1, len(x)):
            x[i] = x[i - 1] * x[i]

    def products(plan):
        return scheduled(recurrence, plan, whole(9)).count("arith.mulf")

    assert products(lambda s: s.unroll("i")) == 4 + 1
    assert products(lambda s: s.unroll(s.split("i", 7)[1])) == 7 + 1


def square():
    a = whole(9, 9, low=0, high=2)
    return a, whole(9, 9, low=0, high=2, seed=1), a


@pytest.mark.parametrize(
    "arguments",
    [
        square,
        lambda: (a := whole(9, 9), a, whole(9, 9, seed=1)),
        lambda: (whole(9, 9, low=0, high=2), (out := whole(10, 9, low=0, high=2))[1:], out[:-1]),
        lambda: (whole(9, 9), whole(9, 9), np.lib.stride_tricks.as_strided(whole(9), (9, 9), (0, 8))),
        lambda: (whole(9, 9).T, whole(9, 18)[:, ::2], whole(9, 9, seed=1)[::-1]),
        lambda: (whole(9, 9), whole(8, 9), whole(9, 9, seed=1)),
    ],
    ids=["output is input", "same inputs", "overlap", "output overlaps itself", "strides", "too small"],
)
def test_other_versions(arguments, kernel=kdsl.kernel(accumulate, schedule=staged_tile, strict=True)):  # noqa: B008
    assert_agrees(kernel, arguments)


def test_a_version_that_cannot_follow_says_so():
    a, b, _ = square()
    assert "schedule is not followed" in kdsl.kernel(accumulate, schedule=staged_tile).lower(a, b, a).explain()


def test_printed_loops_keep_their_schedule():
    text = kdsl.kernel(add, schedule=lambda s: s.reorder("j", "i")).lower(*GRIDS[1]).ir("loops")
    a, b = (each.copy() for each in GRIDS[1])
    kdsl.from_ir(text)(a, b)
    np.testing.assert_array_equal(a, sum(GRIDS[1]))
    assert 'kd.schedule = [["reorder", "j", "i"]]' in text


def test_the_first_error_is_raised():
    @kdsl.kernel(schedule=lambda s: s.reorder("j", "i"))
    def gather(keys, x, out):
        for i in range(out.shape[0]):
            for j in range(out.shape[1]):
                out[i, j] = x[keys[i, j]]

    with pytest.raises(IndexError, match="index 70 "):
        gather(np.array([[0, 70], [80, 0]]), whole(3), whole(2, 2))


TILE = 4


def test_the_cache_sees_what_a_schedule_reads(monkeypatch):
    def plan(s):
        s.split("i", TILE)

    assert_agrees(kernel := kdsl.kernel(add, schedule=plan), GRIDS[1])
    monkeypatch.setitem(globals(), "TILE", 0)
    for each in kernel, kdsl.kernel(add, schedule=plan):
        with pytest.raises(kdsl.ScheduleError, match="A factor is"):
            each(*GRIDS[1])


def test_a_schedule_can_look_at_its_loops():
    seen = []

    def plan(s):
        staged_tile(s)
        seen.extend([s.loops, str(s)])

    kdsl.kernel(accumulate, schedule=plan).lower(*PRODUCTS[1])
    assert sorted(seen[0]) == ["i.inner", "i.outer", "j.inner", "j.outer", "k"]
    assert [line.strip() for line in seen[1].splitlines()] == [
        "for i.outer: parallelize",
        "for j.outer: stage out",
        "for k: prefetch b",
        "for i.inner in 4: unroll",
        "for j.inner in 16: vectorize",
    ]

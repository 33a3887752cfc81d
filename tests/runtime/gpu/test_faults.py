"""Lowerings that are broken on purpose, each beside the sound one that it differs from."""

import inspect

import numpy as np
import pytest
from xdsl.dialects.builtin import i1, i32

import kdsl
from kdsl.compiler import program
from kdsl.dialects import device, kd, tile
from kdsl.dialects.builder import Builder
from kdsl.dialects.structure import replace
from kdsl.lowering import pipeline
from kdsl.rewrites.gpu.grids import launch_grid, load_vector, shuffle

SIZE = 64
F32 = np.dtype(np.float32)


def reverse(x, out):
    for i in kdsl.parallel(len(x)):
        value = x[len(x) - 1 - i]
        out[i] = value


LOOP_LINE, LOAD_LINE, STORE_LINE = (inspect.getsourcelines(reverse)[1] + below for below in (1, 2, 3))


class Lowering:
    """What a test builds the one launch of `reverse` with."""

    def __init__(self, grid, x, out, loop):
        self.grid, self.b, self.thread, self.x, self.out = grid, grid.b, grid.thread, x, out
        self._locations = {type(op): op.location for op in loop.walk()}
        self.mirror = self.b.sub(SIZE - 1, grid.thread)

    def at(self, kind):
        self.b.location = self._locations[kind]
        return self.b

    def tile(self):
        self.at(kd.ParallelOp)
        shared = self.grid.shared(F32, [SIZE])
        shared.name_hint = "tile"
        return shared

    def stage(self, shared, index=None):
        b = self.at(kd.LoadOp)
        b.store(b.load(self.x, [self.thread]), shared, [self.thread if index is None else index])

    def finish(self, shared, index=None):
        b = self.at(kd.StoreOp)
        b.store(b.load(shared, [self.mirror if index is None else index]), self.out, [self.thread])

    def only_if(self, condition, action):
        self.b.if_(condition, lambda: action() or ())


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr(program, "unread_arrays", lambda _: {})  # `reverse` fills `out`, but a broken lowering may not

    def run(body, blocks=1):
        def lower(function, *_):
            (loop,) = [op for op in function.walk() if isinstance(op, kd.ParallelOp)]
            launch_grid(Builder.before(loop), blocks, SIZE, lambda grid: body(Lowering(grid, *function.args, loop)))
            replace(loop)

        monkeypatch.setattr(pipeline, "map_to_grids", lower)
        x, out = np.arange(SIZE, dtype=F32), np.zeros(SIZE, F32)
        kdsl.kernel(reverse, target="sim", cache=False)(x, out)
        return out.tolist()

    return run


REVERSED = list(range(SIZE))[::-1]


def fails(kind, pattern, *lines):
    def names_lines(error):
        return all(f"line {line}\n" in str(error) for line in lines)

    return pytest.raises(kind, match=pattern, check=names_lines)


def staged(between):
    def body(it):
        it.stage(shared := it.tile())
        between(it)
        it.finish(shared)

    return body


def test_a_missing_barrier(run):
    assert run(staged(lambda it: it.grid.barrier())) == REVERSED
    with fails(kdsl.RaceError, "`tile`, with no barrier", LOAD_LINE, STORE_LINE):
        run(staged(lambda it: None))


def test_a_warp_barrier_orders_only_its_own_lanes(run):
    def body(partner, members):
        def build(it):
            it.stage(shared := it.tile())
            it.b.create(device.WarpBarrierOp, [members(it)])
            it.finish(shared, it.b.op("xori", it.thread, partner))

        return build

    def half_warp(it):
        return it.b.op("trunci", it.b.op("shli", 0xFFFF, it.b.op("andi", it.thread, 16)), to=i32)

    assert run(body(15, half_warp)) == [i ^ 15 for i in range(SIZE)]
    for broken in (body(16, half_warp), body(32, lambda it: it.b.constant(-1, i32))):
        with fails(kdsl.RaceError, "`tile`"):
            run(broken)


def test_a_tile_that_is_refilled_while_it_is_read(run):
    def body(guarded):
        def build(it):
            shared = it.tile()
            for _ in range(2):
                it.stage(shared)
                it.grid.barrier()
                it.finish(shared)
                if guarded:
                    it.grid.barrier()

        return build

    assert run(body(True)) == REVERSED
    with fails(kdsl.RaceError, "`tile`", LOAD_LINE, STORE_LINE):
        run(body(False))


def test_uninitialised_shared_memory(run):
    def body(filled):
        def build(it):
            shared = it.tile()
            # What the first block wrote does not count for the second.
            it.only_if(
                it.b.op("slt", it.thread, it.b.select(it.b.op("eq", it.grid.block, 1), SIZE, filled)),
                lambda: it.stage(shared),
            )
            it.grid.barrier()
            it.finish(shared)

        return build

    assert run(body(SIZE), blocks=2) == REVERSED
    with fails(kdsl.RaceError, "reads an uninitialised element of `tile`", STORE_LINE, LOOP_LINE):
        run(body(SIZE - 1), blocks=2)


def test_blocks_race_unless_they_write_the_same_values(run):
    def body(offset):
        def build(it):
            b = it.at(kd.StoreOp)
            value = b.op(
                "addf",
                b.load(it.x, [it.mirror]),
                b.op("sitofp", b.mul(it.grid.block, offset), to=b.load(it.x, [0]).type),
            )
            b.store(value, it.out, [it.thread])

        return build

    assert run(body(0), blocks=3) == REVERSED
    with fails(kdsl.RaceError, r"(?s)`out`.*another block writes", STORE_LINE):
        run(body(1), blocks=3)


def test_atomics_race_only_with_plain_accesses(run):
    def body(plain):
        def build(it):
            b = it.at(kd.LoadOp)
            if plain:
                it.only_if(b.op("eq", it.thread, 9), lambda: it.at(kd.StoreOp).store(b.load(it.x, [0]), it.out, [0]))
            it.at(kd.LoadOp).create(kd.UpdateOp, [b.load(it.x, [it.thread]), it.out, b.constant(0)], combiner="addf")

        return build

    assert run(body(False), blocks=2)[0] == 2 * sum(REVERSED)
    with fails(kdsl.RaceError, "atomically", LOAD_LINE, STORE_LINE):
        run(body(True))


def test_a_vector_races_with_one_of_its_elements(run):
    def body(it):
        b, shared = it.b, it.tile()
        it.stage(shared)
        it.grid.barrier()
        it.only_if(b.op("eq", it.thread, SIZE - 1), lambda: b.store(load_vector(b, it.out, [4], 4)[0], it.out, [0]))
        it.only_if(b.op("eq", it.thread, 6), lambda: it.finish(shared))

    with fails(kdsl.RaceError, "`out`", STORE_LINE):
        run(body)


def test_a_copy_that_is_not_waited_for(run):
    def body(pending):
        def build(it):
            shared, b = it.tile(), it.at(kd.LoadOp)
            start = b.mul(it.thread, 4)
            copy = tile.CopyAsyncOp(operands=[it.x, [start], shared, [start], b.constant(True, i1)])
            copy.location = b.location
            it.only_if(b.op("slt", start, SIZE), lambda: b.insert(copy))
            b.create(tile.CommitCopiesOp)
            b.create(tile.WaitCopiesOp, pending=pending)
            it.grid.barrier()
            it.finish(shared)

        return build

    assert run(body(0)) == REVERSED
    with fails(kdsl.RaceError, "`tile`, with no wait for the copy", LOAD_LINE, STORE_LINE):
        run(body(1))


@pytest.mark.parametrize("shift", [1, -1, 1 << 40])
def test_an_index_outside_a_global_array(run, shift):
    with fails(RuntimeError, "reads outside `x`", STORE_LINE):
        run(lambda it: it.finish(it.x, it.b.add(it.mirror, shift)))


def test_an_index_that_strays_into_the_next_shared_array(run):
    def body(it):
        first, _ = it.tile(), it.tile()
        it.stage(first, it.b.add(it.thread, 1))

    with fails(RuntimeError, "Thread 63 of block 0 writes outside `tile`", LOAD_LINE):
        run(body)


def test_a_misaligned_vector(run):
    def body(first):
        def build(it):
            it.stage(shared := it.tile())
            it.grid.barrier()
            b = it.at(kd.StoreOp)
            b.store(load_vector(b, shared, [first], 4)[1], it.out, [it.thread])

        return build

    assert run(body(4)) == [5] * SIZE
    with fails(RuntimeError, "`tile` at an address that is not a multiple of 16", STORE_LINE):
        run(body(2))


def test_a_barrier_that_some_threads_skip(run):
    with fails(RuntimeError, r"(?s)diverge.*Thread 0, like 39 more, waits at device.barrier.*has exited", LOAD_LINE):
        run(lambda it: it.only_if(it.at(kd.LoadOp).op("slt", it.thread, 40), it.grid.barrier))


def test_threads_at_different_barriers(run):
    def body(it):
        it.b.if_(it.b.op("slt", it.thread, 32), lambda: it.grid.barrier() or (), lambda: it.grid.barrier() or ())

    with fails(RuntimeError, "diverge"):
        run(body)


def test_a_shuffle_that_some_lanes_skip(run):
    def body(limit):
        def exchange(it):
            it.b.store(shuffle(it.b, "bfly", it.b.load(it.x, [it.thread]), 1), it.out, [it.thread])

        return lambda it: it.only_if(it.b.op("slt", it.thread, limit), lambda: exchange(it))

    assert run(body(32)) == [i ^ 1 for i in range(32)] + [0] * 32
    with fails(RuntimeError, r"(?s)diverge.*waits at device.shuffle"):
        run(body(30))


def test_a_failed_check_is_no_divergence_and_no_race(run):
    def check(it):
        it.b.check(it.b.op("ne", it.thread, 7), "ValueError", "seven")
        it.grid.barrier()

    with pytest.raises(ValueError, match="seven"):
        run(staged(check))

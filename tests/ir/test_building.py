"""Each kind of node of a loop IR is built by a pass, printed, parsed, matched by a rewrite, and run."""

import numpy as np
import pytest
from agreement import TARGETS, whole
from xdsl.dialects import arith, func, scf
from xdsl.dialects.builtin import StringAttr, f64
from xdsl.ir import Block, Operation, Region
from xdsl.passes import ModulePass

import kdsl
from kdsl import ir
from kdsl.ir import array, kd, packed, simd

X = whole(8)


def start(x, out):
    out[0] = x[0]


def built(build, level, *more, target="cpu"):
    """`build(b, x, out)` adds ops after the kernel's store."""

    class Build(ModulePass):
        name = "build"

        def apply(self, ctx, module):
            for store in [op for op in module.walk() if isinstance(op, kd.StoreOp)]:
                build(ir.Builder.after(store), ir.parameter(store, "x"), ir.parameter(store, "out"))

    return kdsl.kernel(start, rewrites=[kdsl.rewrite(Build(), level=level), *more], target=target)


def copying(kinds, extents=(2, 4)):
    def build(b, x, out):
        def body(i, j):
            at = b.add(b.mul(i, extents[1]), j)
            b.store(b.load(x, [at]), out, [at])

        b.nest(extents, body, kinds)

    return build


def allocate_and_free(b, x, out):
    copy = b.allocate([b.dim(x, 0)], np.float64)
    b.nest([8], lambda i: b.store(b.load(x, [i]), copy, [b.sub(7, i)]))
    b.nest([8], lambda i: b.store(b.load(copy, [b.sub(7, i)]), out, [i]))
    b.free(copy)


def annotated(b, x, out):
    (value,) = b.region("hot", lambda: b.load(x, [1]), note=StringAttr("by hand"))
    b.region("fill", lambda: b.store(value, out, [1]), produces=[out])


def asserting(b, x, out):
    b.check(b.op("eq", b.dim(x, 0), 8), "AssertionError", "{} elements", b.dim(x, 0))


def addresses(b, x, out):
    b.store(b.cast(b.sub(b.address(x, [3]), b.address(x)), np.float64), out, [1])


def masked(b, x, out):
    mask = b.op("slt", b.ramp(16), 5)
    b.store_lanes(b.load_lanes(x, [0], mask), out, [0], mask)


def shuffled(b, x, out):
    lanes = b.cast(b.add(b.ramp(4), b.broadcast(b.dim(x, 0), 4)), np.float64)
    b.store_lanes(b.shuffle(lanes, [3, 3, 0, 1]), out, [4])


def selecting(b, x, out):
    value = b.load(x, [1])
    b.store(b.select(b.op("f.olt", value, 100), b.cast(b.dim(x, 0), np.float64), value), out, [1])


def calling(b, x, out):
    module, block = x.owner.parent_op().parent_op(), Block(arg_types=[f64])
    inner = ir.Builder(block)
    inner.create(func.ReturnOp, inner.trace(lambda value: np.exp2(value), block.args[0]))
    module.body.block.add_op(callee := func.FuncOp(ir.unique_name(module, "start"), ([f64], [f64]), Region(block)))
    b.store(*b.call(callee, b.constant(3, f64)), out, [1])


def reducing(b, x, out):
    total = b.reduce([8], lambda i: b.load(x, [i]), lambda p, q: b.op("addf", p, q), b.constant(0, f64))
    (more,) = b.nest([3], lambda i, so_far: b.op("addf", so_far, total), "parallel", carrying=[total])
    b.store(more, out, [1])


def first(*rest):
    return np.pad([X[0], *rest], (0, 7 - len(rest)))


def loop_of(kind):
    return lambda op: ir.loop_kind(op) == kind


BOTH, CPU = TARGETS, ("cpu",)
NODES = {
    # how it is built, at which level, what matches it, what it leaves in `out`, and where it runs
    "serial": (copying("serial"), "loops", loop_of("serial"), X, BOTH),
    "parallel": (copying("parallel"), "loops", loop_of("parallel"), X, BOTH),
    "vectorised": (copying(["serial", "vectorised"]), "loops", loop_of("vectorised"), X, BOTH),
    "unrolled": (copying("unrolled"), "loops", loop_of("unrolled"), X, BOTH),
    "thread-bound": (copying(["blocks", "threads"]), "traced", loop_of("threads"), X, BOTH),
    "allocate": (allocate_and_free, "loops", kd.AllocOp, X, BOTH),
    "free": (allocate_and_free, "scheduled", kd.FreeOp, X, CPU),
    "region": (annotated, "traced", lambda op: "note" in op.attributes, first(X[1]), BOTH),
    "producer": (annotated, "scheduled", kd.RegionOp, first(X[1]), CPU),
    "assert": (asserting, "traced", kd.CheckOp, first(), BOTH),
    "prefetch": (lambda b, x, out: b.prefetch(x, [99]), "loops", kd.PrefetchOp, first(), BOTH),
    "address": (addresses, "loops", kd.AddressOp, first(24), CPU),
    "masked load": (masked, "scheduled", simd.LoadOp, first(*X[1:5]), BOTH),
    "masked store": (masked, "split", simd.StoreOp, first(*X[1:5]), CPU),
    "ramp": (shuffled, "scheduled", simd.RampOp, first(0, 0, 0, 11, 11, 8, 9), CPU),
    "broadcast": (shuffled, "scheduled", simd.BroadcastOp, first(0, 0, 0, 11, 11, 8, 9), CPU),
    "shuffle": (shuffled, "scheduled", simd.ShuffleOp, first(0, 0, 0, 11, 11, 8, 9), BOTH),
    "select": (selecting, "traced", arith.SelectOp, first(8), BOTH),
    "cast": (selecting, "loops", arith.SIToFPOp, first(8), CPU),
    "call": (calling, "loops", func.CallOp, first(8), BOTH),
    "reduce": (reducing, "traced", array.ReduceOp, first(4 * X.sum()), BOTH),
}


@pytest.mark.parametrize("node", NODES)
def test_each_node(node):
    build, level, wanted, want, targets = NODES[node]
    matched = []

    @kdsl.rewrite(level=level)
    def look(op: Operation):
        if isinstance(op, wanted) if isinstance(wanted, type) else wanted(op):
            matched.append(op.name)

    for target in targets:
        kernel, out = built(build, level, look, target=target), np.zeros(8)
        kernel(X, out)
        np.testing.assert_array_equal(out, want)
    text = kernel.lower(X, out).ir(level)
    assert (
        matched
        and matched[0] in text
        and kdsl.parse(text).is_structurally_equivalent(kernel.lower(X, out).module(level))
    )


def test_a_field_of_a_tensor():
    @kdsl.rewrite(level="split", once=True)
    def refuse(op: packed.ArrayOp):
        b = ir.Builder.before(op)
        b.check(b.op("eq", b.field(op.tensor, "ndim"), 0), "AssertionError", "rank {}", b.field(op.tensor, "ndim"))
        return op

    kernel = kdsl.kernel(start, rewrites=[refuse])
    assert "packed.field" in kernel.lower(X, X).ir("split")
    with pytest.raises(AssertionError, match="rank 1"):
        kernel(X, np.zeros(8))


def test_the_kinds_of_loop_take_effect():
    def scheduled(kinds, target="cpu"):
        module = built(copying(kinds, (2, 40)), "loops").lower(X, X.copy(), target=target).module("scheduled")
        return [op for function in module.ops if "in_range" in function.sym_name.data for op in function.walk()]

    assert any(isinstance(op, simd.StoreOp) for op in scheduled(["serial", "vectorised"]))
    assert not any(isinstance(op, scf.ForOp) for op in scheduled("unrolled"))
    assert any(
        isinstance(op, ir.launch.GridOp) and op.block_size.value.data > 1
        for op in scheduled(["blocks", "threads"], "cuda")
    )


def test_a_clone_has_its_own_values():
    module = kdsl.kernel(lambda x, y: x.sum() + y[0]).lower(X, X).module("loops")
    (loop,) = (op for op in module.walk() if ir.loop_kind(op))
    x, y = ir.parameter(module, "x"), ir.parameter(module, "y")
    ir.Builder.before(loop).insert(copy := ir.clone(loop, {x: y}))
    ir.verify(module)
    assert not set(ir.values_in(copy)) & set(ir.values_in(loop))
    assert [op.array for each in (loop, copy) for op in each.walk() if isinstance(op, kd.LoadOp)] == [x, y]
    assert [ir.unique_name(loop, name) for name in ("x", "lambda", "z", "int")] == ["x_1", "lambda_1", "z", "int_"]

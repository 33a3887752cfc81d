"""The split into a host function and device functions."""

import numpy as np
from agreement import whole
from xdsl.dialects import func, gpu, scf

import kdsl
from kdsl.dialects import kd
from kdsl.dialects.structure import enclosing


@kdsl.kernel
def relax(steps, out, unused, x):
    for _ in range(steps):
        edge = out[0, 0]
        for i, j in kdsl.parallel(x.shape):
            out[i, j] = x[i, j] + edge


def split():
    return relax.lower(1, whole(2, 2), kdsl.spec(np.int8, 1), whole(2, 2), target="cuda").module("split")


def test_the_serial_loop_stays_on_the_host_which_touches_no_array():
    host = next(op for op in split().ops if isinstance(op, func.FuncOp) and op.sym_name.data == "relax.in_range")
    launches = [op for op in host.walk() if isinstance(op, gpu.LaunchFuncOp)]
    # One block for a small array; otherwise one thread and then a grid, in each step.
    assert [any(isinstance(outer, scf.ForOp) for outer in enclosing(op)) for op in launches] == [False, True, True]
    assert not any(isinstance(op, kd.LoadOp | kd.StoreOp) for op in host.walk())


def test_a_device_function_takes_the_declared_arrays_first_and_then_what_it_uses():
    nest = next(op for op in split().walk() if isinstance(op, gpu.FuncOp) and op.sym_name.data.endswith("range_2"))
    names = [argument.name_hint for argument in nest.body.block.args]
    assert names[:3] == ["out", "unused", "x"]
    assert names[3] == "edge" and "steps" not in names

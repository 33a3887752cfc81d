"""Kernels travel with all that shapes them, and compile where they land."""

import pickle

import cloudpickle
import numpy as np
import pytest
from processes import run_python

import kdsl

LIBRARY = """
import numpy as np, kdsl
from xdsl.dialects import arith

def helper(x):
    return x + 1

@kdsl.primitive
def decorated(x):
    return helper(x) * 2

assigned = kdsl.primitive(helper)

@kdsl.rewrite
def hundredfold(op: decorated, x):
    return x * 100

def multiply(op: arith.DivfOp, x, y):
    return x * y

product = kdsl.rewrite(multiply)

@kdsl.kernel
def mix(x):
    out = np.empty_like(x)
    for i in range(len(x)):
        out[i] = decorated(x[i]) + assigned(x[i]) / 4
    return out

def plan(s):
    s.split("i", 7)

kernels = [
    mix.with_options(rewrites=[hundredfold]),
    mix.with_options(rewrites=[product]),
    mix.with_options(rewrites=[kdsl.rule(assigned, np.negative)]),
    mix.with_options(schedule=plan),
]
"""


@pytest.mark.parametrize("way", ["name", "value"])
def test_rewrites_primitives_and_schedules_travel(way, tmp_path):
    (tmp_path / "library.py").write_text(LIBRARY)
    prelude, sent = f"import sys; sys.path.append({str(tmp_path)!r})\n" * (way == "name"), str(tmp_path / "sent")
    made = "import pickle, library; kernels = pickle.loads(pickle.dumps(library.kernels))" if way == "name" else LIBRARY
    run_python(f"{prelude}{made}\nimport cloudpickle\nopen({sent!r}, 'wb').write(cloudpickle.dumps(kernels))")
    received = f"""{prelude}import pickle, numpy as np
kernels, x = pickle.load(open({sent!r}, "rb")), np.array([3.0])
print([float(kernel(x)[0]) for kernel in kernels], "constant 7 " in kernels[3].lower(x).ir("scheduled"))"""
    assert run_python(received) == "[301.0, 24.0, 7.25, 9.0] True"


@pytest.mark.parametrize("pickler", [pickle, cloudpickle])
def test_a_kernel_from_text_travels_with_its_target(pickler):
    text = kdsl.kernel(lambda x: x * 3).lower(np.ones(2), target="sim").ir("scheduled")
    kernel = kdsl.from_ir(text, target="sim")
    assert kernel(np.ones(2)).tolist() == pickle.loads(pickler.dumps(kernel))(np.ones(2)).tolist() == [3, 3]

"""The decorator: its options, and kernels on their way to other processes."""

import copy
import ctypes
import functools
import pickle

import pytest
from processes import run_python
from xdsl.transforms.dead_code_elimination import DeadCodeEliminationPass

import kdsl


@kdsl.kernel
def double(n):
    return 2 * n


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"parallel": True}, r"kdsl\.parallel\(n\)"),
        ({"fastmath": True}, "strict=True"),
        ({"nopython": True}, "never falls back"),
        ({"nogil": True}, "always releases the GIL"),
        ({"boundscheck": False}, "checks=False"),
        ({"error_model": "numpy"}, "inf and NaN"),
        ({"schedule": "i"}, "schedule is a function"),
        ({"strcit": True}, "no option 'strcit'.*strict"),
        ({"checks": "no"}, "checks is True or False"),
        ({"rewrites": DeadCodeEliminationPass()}, "rewrites is a list"),
        ({"rewrites": [DeadCodeEliminationPass]}, r"write `DeadCodeEliminationPass\(\)`"),
        ({"rewrites": [print]}, "RewritePattern or ModulePass"),
    ],
)
def test_a_wrong_option_says_what_to_write(options, advice):
    for attempt in (kdsl.kernel, double.with_options):
        with pytest.raises(TypeError, match=advice):
            attempt(**options)


@pytest.mark.parametrize("signature", ["float64(float64)", ["int64(int64)"]])
def test_a_signature_is_refused(signature):
    with pytest.raises(TypeError, match=r"takes no signature: write `@kdsl\.kernel` alone"):
        kdsl.kernel(signature)


def test_a_kernel_of_a_kernel_keeps_its_other_options():
    again = kdsl.kernel(checks=False, schedule=None)(double.with_options(strict=True))
    assert (again(4), again.py_func) == (8, double.py_func)
    assert again.lower(1).ir("traced") == double.with_options(strict=True, checks=False).lower(1).ir("traced")
    assert again.lower(1).ir("traced") != double.with_options(checks=False).lower(1).ir("traced")


def test_a_wrapper_of_a_kernel_is_not_taken_for_it():
    @functools.wraps(double)
    def wrapper(n):
        return double(n) + 1

    assert kdsl.kernel(lambda n: wrapper(n))(1) == 3


def test_copies_are_the_kernel_itself():
    assert copy.copy(double) is copy.deepcopy([double])[0] is double


def test_an_importable_kernel_unpickles_as_itself():
    assert pickle.loads(pickle.dumps(double)) is double


def test_kernels_reach_multiprocessing_workers():
    script = """
        import multiprocessing, pickle
        import kdsl

        @kdsl.kernel
        def halve(n):
            return 10 // n

        def plain(n):
            return n + 1

        class Namespace:
            @kdsl.kernel
            def nested(n):
                return n + 2

        anonymous = kdsl.kernel(lambda n: n + 3)

        def call(kernel):
            return kernel(5), kernel.__name__, "unchecked" in kernel.lower(5).ir("traced")

        if __name__ == "__main__":
            kernels = halve, halve.with_options(checks=False), kdsl.kernel(plain), Namespace.nested, anonymous
            expected = list(map(call, kernels))
            for method in ("spawn", "fork"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.map(call, kernels) == expected, pool.map(halve, [1, 2]))
            print([unchecked for _, _, unchecked in expected[:2]])
        """
    assert run_python(script).splitlines() == ["True [10, 5]", "True [10, 5]", "[False, True]"]


def test_cloudpickle_takes_kernels_and_their_source_out_of_ipython(tmp_path):
    sent = str(tmp_path / "sent")
    cells = [
        "import dataclasses, cloudpickle, numpy as np, kdsl\nTABLE = np.arange(5)",
        "def helper(n):\n    return TABLE[n]",
        "@dataclasses.dataclass\nclass Step:\n    size: int\n    def taken(self):\n        return helper(self.size)",
        "@kdsl.kernel(strict=True)\ndef f(n, names: kdsl.Static[int]):\n    return Step(n).taken(), 'ab'[names]",
        "def make(k):\n    return kdsl.kernel(lambda n: f(n, 0)[0] * k)",
        "print(f(3, 1))",
        "def helper(n):\n    return 10 * TABLE[n]",
        "import asyncio\nawait asyncio.sleep(0)\n@kdsl.kernel\ndef g(n):\n    return np.abs(n)\nprint(f(3, 1), g(-1))",
        f"_ = open({sent!r}, 'wb').write(cloudpickle.dumps([f, f.with_options(checks=False), make(2)]))",
    ]
    in_ipython = f"""
        from IPython.core.interactiveshell import InteractiveShell
        for cell in {cells!r}:
            InteractiveShell.instance().run_cell(cell, store_history=True).raise_error()
        """
    output = run_python(in_ipython, IPYTHONDIR=str(tmp_path))
    assert output.splitlines() == ["(np.int64(3), 'b')", "(np.int64(30), 'b') 1"]
    elsewhere = f"""
        import pickle
        f, unchecked, made = pickle.load(open({sent!r}, "rb"))
        print(f, *f(4, 0), made(1), [word in unchecked.lower(1, 0).ir("traced") for word in ("strict", "unchecked")])
        """
    assert run_python(elsewhere) == "<kdsl.kernel f> 40 a 20 [True, True]"


def test_calls_reach_the_native_entry_without_a_tuple_of_arguments():
    kernel = kdsl.kernel(lambda x, y=1: x + y)
    direct = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(("PyVectorcall_Function", ctypes.pythonapi))
    assert direct(kernel) is None
    assert kernel(1) == 2
    assert direct(kernel) is not None
    assert [kernel(1), kernel(1, y=2), kernel(*[3, 4]), kernel.__call__(5), *map(kernel, [6])] == [2, 3, 7, 6, 7]

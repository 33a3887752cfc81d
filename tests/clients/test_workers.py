"""Kernels in the workers of Dask and joblib, and under threadpoolctl."""

import textwrap
from pathlib import Path

import pytest
from processes import run_python

import kdsl

pytest.importorskip("distributed")
pytest.importorskip("threadpoolctl")
EXAMPLE = Path(__file__).parents[2] / "examples" / "dask_stencil.py"


def test_the_stencil_matches_one_process():
    output = run_python(EXAMPLE.read_text().replace("    main()", "    main(64, 3)"))
    assert output == "16 chunks match one process bit for bit. The workers' kernels had [1, 1] threads."


def test_a_token_follows_the_meaning_and_not_the_process(tmp_path):
    script = """
        import dask, kdsl
        dask.config.set({"tokenize.ensure-deterministic": True})

        def scaled(factor):
            return kdsl.kernel(lambda n: n * factor)

        kernel = scaled(2)
        text = kdsl.from_ir("func.func @same(%n: i64) -> i64 { func.return %n : i64 }")
        kernels = kernel, scaled(3), kernel.with_options(rewrites=[kdsl.rule(abs, lambda n: n)]), text
        tokens = list(map(dask.tokenize.tokenize, kernels))
        assert (kernel(1), text(1)) == (2, 1) and len(set(tokens)) == 4
        assert list(map(dask.tokenize.tokenize, [scaled(3), *kernels])) == [tokens[1], *tokens]
        print(tokens)
        """
    (path := tmp_path / "main.py").write_text(textwrap.dedent(script))  # a function's file is part of its token
    run = f"import runpy; runpy.run_path({str(path)!r}, run_name='__main__')"
    assert run_python(run, PYTHONHASHSEED="1") == run_python(run, PYTHONHASHSEED="2")


@pytest.mark.parametrize("first", ["threadpoolctl", "kdsl"])
def test_threadpoolctl_limits_the_pool(first):
    script = f"""
        import os, sys, {first}
        assert "{first}" != "kdsl" or "threadpoolctl" not in sys.modules
        import kdsl, numpy as np, threadpoolctl

        sines, x = kdsl.kernel(lambda x: np.sin(x)), np.ones(1 << 20)

        def workers():
            before = len(os.listdir("/proc/self/task"))
            sines(x)
            return len(os.listdir("/proc/self/task")) - before

        with threadpoolctl.threadpool_limits(1):
            limited = workers()
        print([pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "kdsl"])
        print(limited <= 1, workers() >= 3)  # apart from the watchdog
        """
    assert run_python(script, KDSL_NUM_THREADS="4").splitlines() == ["[4]", "True True"]


def test_joblib_shares_out_the_cores():
    joblib = pytest.importorskip("joblib")
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert joblib.Parallel(2)([joblib.delayed(kdsl.get_num_threads)()]) == [1]


def test_joblib_sends_a_kernel_that_calls_c():
    pytest.importorskip("joblib")
    script = """
        import ctypes, joblib, kdsl

        libm = ctypes.CDLL("libm.so.6")
        libm.cbrt.argtypes, libm.cbrt.restype = [ctypes.c_double], ctypes.c_double
        root = kdsl.kernel(lambda x: libm.cbrt(x))
        print(joblib.Parallel(2)([joblib.delayed(root)(8.0)]))
        """
    assert run_python(script) == "[2.0]"


def test_joblib_forgets_the_results_of_an_edited_kernel(tmp_path):
    pytest.importorskip("joblib")
    path = tmp_path / "main.py"
    for factor in (2, 30):
        path.write_text(
            f"import joblib, kdsl\n@joblib.Memory({str(tmp_path)!r}, verbose=0).cache\n@kdsl.kernel\n"
            f"def scaled(n):\n    return n * {factor}\nprint(scaled(1))"
        )
        assert run_python(f"import runpy; runpy.run_path({str(path)!r})") == str(factor)

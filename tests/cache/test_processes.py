"""What one process keeps, and the next finds or must not find."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from processes import run_python

import kdsl

PROGRAM = """
import sys
import numpy as np
import kdsl
import helpers

@kdsl.kernel
def total(x):
    assert len(x) > 1000
    s = 0.0
    for i in kdsl.parallel(len(x)):
        s += helpers.bump(x[i])
    return s

def report(size=2000):
    print(total(np.ones(size)), "xdsl" in sys.modules)
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "helpers.py").write_text("def bump(x):\n    return x + 1\n")

    def run(text="program.report()", **environment):
        start = f"import sys; sys.dont_write_bytecode = True; sys.path.insert(0, {str(tmp_path)!r})"
        return run_python(f"{start}\nimport program\n{text}", **environment)

    return run


def test_each_kind_of_read_is_in_the_key():
    def results(**environment):
        return run_python("import changing_reads; changing_reads.run()", **environment).splitlines()

    first = results(V="1", PYTHONHASHSEED="1")
    second = results(V="2", PYTHONHASHSEED="2")  # each result is compared with CPython's
    assert not set(first) & set(second)
    assert results(V="1", PYTHONHASHSEED="3", ONLY_HITS="1") == first
    assert results(V="2", PYTHONHASHSEED="4", ONLY_HITS="1") == second


def test_a_helpers_file_and_the_optimise_flag_are_in_the_key(run, tmp_path):
    assert run() == "4000.0 True"
    assert (
        run("from kdsl.native.machine import Machine\nMachine.object_code = None\nprogram.report()") == "4000.0 False"
    )
    assert run("program.report(10)", PYTHONOPTIMIZE="1") == "20.0 True"
    (tmp_path / "helpers.py").write_text("def bump(x):\n    return x + 2\n")
    assert run() == "6000.0 True"


def test_the_toolchain_is_in_the_key(tmp_path):
    copy = shutil.copytree(Path(kdsl.__file__).parent, tmp_path / "kdsl")
    script = f"""
        import sys; sys.path.insert(0, {str(tmp_path)!r})
        import llvmlite, numpy
        from kdsl.cache import toolchain
        from kdsl.native.machine import ARCHITECTURES

        def report():
            toolchain.toolchain_key.cache_clear()
            print(toolchain.toolchain_key())
        """
    changes = """
        report()
        for module, name in (numpy, "__version__"), (llvmlite, "__version__"), (sys, "version"):
            setattr(module, name, "other")
            report()
        toolchain.host_machine = lambda: ARCHITECTURES["x86-64-v2"]
        report()
        import time; time.sleep(0.02)  # the clock of file times is coarse
        with open(toolchain.__file__.replace("cache/toolchain", "rewrites/simplify"), "a") as file:
            file.write("# edited")
        report()
        """
    *keys, while_edited = run_python(script + changes).split()
    assert while_edited == "None"
    assert (copy / "rewrites/simplify.py").read_text().endswith("# edited")
    keys.append(run_python(script + "report()"))
    assert len(set(keys) - {"None"}) == 6


def test_concurrent_writers_agree(run):
    with ThreadPoolExecutor(2) as pool:
        assert {output.split()[0] for output in pool.map(run, ["program.report()"] * 2)} == {"4000.0"}
    assert run() == "4000.0 False"


def test_a_writer_that_dies_leaves_no_entry(run, cache_folder):
    assert run("import os\nos.replace = lambda *_: os._exit(0)\nprogram.report()") == ""
    assert len(list(cache_folder.rglob("*.kdsl"))) == 1
    assert run() == "4000.0 True"


def test_a_rule_comes_from_the_disk_without_the_compiler(run, tmp_path):
    (tmp_path / "tuning.py").write_text("import kdsl\nkdsl.register(kdsl.rule(lambda x: x + 1, lambda x: x * 3))\n")
    with_rule = "import tuning; program.report()"
    outputs = [
        run(text, KDSL_CACHE_DIR=str(tmp_path / "cache")).split() for text in (with_rule, "program.report()", with_rule)
    ]
    assert outputs == [["6000.0", "True"], ["4000.0", "True"], ["6000.0", "False"]]

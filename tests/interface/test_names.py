import re
import subprocess

import pytest
from cuda_cpp import nvcc

from kdsl.interface.names import NameSupply, identifier


@pytest.mark.parametrize(
    ("name", "spelt"),
    [("größe", "grosse"), ("Δθ", "Deltatheta"), ("行", "u884c"), ("_x", "v_x"), ("a__b.c", "a_b_c"), ("", "v")],
)
def test_spellings(name, spelt):
    assert identifier(name) == spelt


def test_each_name_is_given_once():
    supply = NameSupply(["lane"])
    wanted = ["x", "x", "x_1", "x", "é", "e", "int", "int_", "int", "lane", "threadIdx", "size_t", "N", "A_data"]
    assert [supply.name(name) for name in wanted] == [
        *("x", "x_1", "x_1_1", "x_2", "e", "e_1", "int_", "int_1", "int_2"),
        *("lane_1", "threadIdx_", "size_t_", "N", "A_data"),
    ]


def test_no_name_is_a_macro_of_cuda_or_the_c_library(tmp_path):
    headers = ("complex", "errno", "inttypes", "stdbool", "stddef", "stdint", "stdio", "stdlib")
    (tmp_path / "k.cu").write_text("".join(f"#include <{header}.h>\n" for header in headers[1:]))
    (tmp_path / "k.c").write_text("".join(f"#include <{header}.h>\n" for header in headers))
    commands = ([nvcc(), "-E", "-Xcompiler", "-dM", "k.cu"], ["gcc", "-E", "-dM", "k.c"])
    defined = "".join(subprocess.check_output(command, cwd=tmp_path, text=True) for command in commands)
    macros, supply = set(re.findall(r"^#define (\w+)(?![\w(])", defined, re.MULTILINE)), NameSupply()
    assert {"INT_MAX", "cudaStreamDefault", "I"} <= macros
    assert macros.isdisjoint(map(supply.name, sorted(macros)))

"""What cannot be exported, and which versions an export holds."""

import ctypes
import os

import numpy as np
import pytest
from exported import build, tool

import kdsl
from kdsl.contrib import cutlass
from kdsl.export import library
from kdsl.interface.program import Layout, Tier

STATE = np.zeros(3)
CALLBACK = ctypes.CFUNCTYPE(ctypes.c_long, ctypes.c_long)(abs)


@kdsl.kernel
def increment(n):
    return n + 1


@pytest.mark.parametrize(
    ("path", "error", "saying"),
    [
        ("k.dll", ValueError, r"\(\.so\) or an object file"),
        ("missing/k.so", FileNotFoundError, "there is no folder"),
        ("taken.so", IsADirectoryError, "taken.h is a folder"),
    ],
)
def test_bad_paths(path, error, saying, tmp_path):
    (tmp_path / "taken.h").mkdir()
    with pytest.raises(error, match=saying):
        increment.lower(1).export(tmp_path / path)
    assert os.listdir(tmp_path) == ["taken.h"]


def test_a_header_of_the_users_own_is_not_replaced(tmp_path):
    (tmp_path / "k.h").write_text("int mine(void);")
    with pytest.raises(FileExistsError, match=r"k\.h, which kdsl did not write"):
        increment.lower(1).export(tmp_path / "k.o")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"k.h": "int mine(void);"}


def test_two_exports_of_one_name_cannot_meet(tmp_path):
    increment.lower(1.0).export(tmp_path / "whole.o")
    increment.lower(1).export(tmp_path / "whole.o")
    increment.lower(1.0).export(tmp_path / "real.o")
    main = '#include "whole.h"\n#include "{}.h"\nint main(void) {{ return 0; }}\n'
    build(tmp_path, main.format("whole"))
    with pytest.raises(AssertionError, match="two exports are called kdsl_increment"):
        build(tmp_path, main.format("real"))


def test_a_missing_or_failing_compiler_leaves_the_old_files(tmp_path, monkeypatch):
    old = {"k.so": "old", "k.h": "// exported by kdsl"}
    for name, text in old.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("CC", f"{tool('cc')} -lno-such-library")
    with pytest.raises(OSError, match=r"(?s)cc failed:.*no-such-library"):
        increment.lower(1).export(tmp_path / "k.so")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CC", "absent")
    with pytest.raises(FileNotFoundError, match="CC names 'absent'"):
        increment.lower(1).export(tmp_path / "k.so")
    monkeypatch.delenv("CC")
    with pytest.raises(FileNotFoundError, match=r"needs a C compiler.*found no `cc`"):
        increment.lower(1).export(tmp_path / "k.so")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == old


def writes_captured(n):
    STATE[n] = 1


def calls_back(n):
    return CALLBACK(n)


def returns_a_class(n):
    return n, np.float32


def prints_a_character(n):
    print(f"{n:c}")


@pytest.mark.parametrize(
    ("function", "saying"),
    [
        (writes_captured, "writes to the captured array `STATE`"),
        (calls_back, "could not find by a library and a name"),
        (returns_a_class, "cannot return <class 'numpy.float32'>"),
        (prints_a_character, r"(?s)cannot print int in the format 'c'.*print\(f"),
    ],
)
def test_kernels_that_need_python(function, saying, tmp_path):
    tool("cc")
    with pytest.raises(kdsl.CompileError, match=saying):
        kdsl.kernel(function).lower(1).export(tmp_path / "k.so")
    assert os.listdir(tmp_path) == []


def test_bad_names_and_the_simulator(tmp_path):
    with pytest.raises(ValueError, match="must be an identifier"):
        increment.lower(1).export(tmp_path / "k.so", name="a b")
    with pytest.raises(ValueError, match="simulator cannot be exported"):
        increment.lower(1, target="sim").export(tmp_path / "k.so")


def test_c_order_has_every_tier_whatever_was_lowered(tmp_path, monkeypatch):
    @kdsl.kernel
    def copy(x, out):
        out[0, 0] = x[0, 0]

    seen, requests = [], library._requests
    monkeypatch.setattr(library, "_requests", lambda *given: seen.extend(requests(*given)) or seen)
    x = np.zeros((4, 5)).T
    x.flags.writeable = False
    tool("cc")
    copy.lower(x, x).export(tmp_path / "k.o")
    assert [(*request.tiers, *request.layouts.values()) for request in seen] == [
        (Tier.IN_RANGE, Layout(0), Layout(0, same_as=0)),
        *((tier, Layout(1), Layout(1)) for tier in Tier),
    ]


def test_cutlass_is_refused(tmp_path):
    tool("cc")
    product = kdsl.kernel(lambda a, b: a @ b, rewrites=[cutlass.offload])
    with pytest.raises(kdsl.CompileError, match=r"calls the C\+\+ of \w+ cannot be exported"):
        product.lower(*[kdsl.spec(np.float16, 2)] * 2, target="cuda").export(tmp_path / "k.so")

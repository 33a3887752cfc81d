"""Where a kernel's source comes from, and that editing it later changes nothing."""

import importlib
import os
import subprocess
import sys

import numpy as np
import pytest
from processes import run_python

import kdsl

KERNEL = "import kdsl\n@kdsl.kernel\ndef f(n):\n    return n + 1\n"
HELPER = "def bump(n):\n    return n + 1\n"


@pytest.fixture
def imported(tmp_path, monkeypatch):
    folder = tmp_path / "größe 数"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def imported(content):
        (path := folder / "módulo.py").write_bytes(content if isinstance(content, bytes) else content.encode())
        importlib.invalidate_caches()
        return importlib.import_module("módulo"), path

    yield imported
    sys.modules.pop("módulo", None)


def edit_keeping_the_time(path):
    before = path.stat()
    path.write_text(path.read_text().replace("+ 1", "+ 2"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns - 10**12))


EDITS = [
    lambda path: path.write_text(path.read_text().replace("+ 1", "+ 20")),
    lambda path: path.write_text("\n" + path.read_text()),
    lambda path: path.write_text("def ("),
    lambda path: path.unlink(),
    edit_keeping_the_time,
]


@pytest.mark.parametrize("edit", EDITS)
def test_a_kernel_keeps_its_meaning(imported, edit):
    module, path = imported(KERNEL)
    edit(path)
    assert module.f(1) == 2


@pytest.mark.parametrize("edit", EDITS)
def test_a_helper_that_was_edited_before_its_first_use_is_refused(imported, edit):
    module, path = imported(HELPER)
    edit(path)
    with pytest.raises(kdsl.CompileError, match="no longer holds the source from which `bump` was imported"):
        kdsl.kernel(lambda n: module.bump(n))(1)


def test_a_helper_keeps_its_meaning_once_used_or_if_only_others_were_edited(imported):
    module, path = imported(HELPER)
    path.write_text(HELPER + "more = 1\n")
    kernel = kdsl.kernel(lambda n: module.bump(n))
    assert kernel(1) == 2
    path.unlink()
    assert kernel(1.5) == 2.5


def test_lambdas_on_one_line_are_told_apart():
    functions = lambda n: 1, lambda n: n + 1, lambda n: 1.0, lambda n: (lambda: 3)(), (lambda: lambda n: 4)()
    assert repr([kdsl.kernel(function)(1) for function in functions]) == "[1, 2, 1.0, 3, 4]"


def test_lambdas_that_trade_places_are_refused(imported):
    module, path = imported("a, b = lambda n: n + 1, lambda n: n + 2\n")
    path.write_text("a, b = lambda n: n + 2, lambda n: n + 1\n")
    with pytest.raises(kdsl.CompileError, match="no longer holds"):
        kdsl.kernel(module.a)(1)


def test_reloading_gives_the_new_meaning(imported):
    module, path = imported(KERNEL + HELPER)
    old, caller = module.f, kdsl.kernel(lambda n: module.bump(n))
    assert caller(1) == 2
    path.write_text((KERNEL + HELPER).replace("+ 1", "+ 20"))
    importlib.reload(module)
    assert (old(1), module.f(1), caller(1)) == (2, 21, 21)


TEXT = "import kdsl\n\x0c\n@kdsl.kernel\ndef größe(x):\n    é = 'é'; return é, x[1]\n"


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("    ", "\t").encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.replace("import kdsl\n\x0c", "# coding: latin-1\nimport kdsl").encode("latin-1"),
        TEXT.rstrip().encode(),
    ],
    ids=["crlf", "tabs", "bom", "latin-1", "no final newline"],
)
def test_any_encoding_and_line_ending(imported, content):
    module, path = imported(content)
    assert module.größe(np.arange(2)) == ("é", 1)
    with pytest.raises(IndexError) as raised:
        module.größe(np.arange(1))
    *_, place, line, caret = raised.value.__notes__[0].splitlines()
    assert (place, line[caret.index("^") :]) == (f'  File "{path}", line 5', "x[1]")


def test_exec_keeps_no_source():
    exec(KERNEL, names := {})
    with pytest.raises(kdsl.CompileError, match=r"Python kept no source for `f`.*Define it in a file"):
        names["f"](1)


@pytest.mark.parametrize("from_stdin", [False, True])
def test_the_command_line_and_stdin(from_stdin):
    script = KERNEL + "try:\n    print(f(1))\nexcept kdsl.CompileError as error:\n    print(error.message[:21])"
    arguments, given = (["-"], script) if from_stdin else (["-c", script], None)
    done = subprocess.run([sys.executable, *arguments], input=given, capture_output=True, text=True, check=True)
    assert done.stdout.strip() == ("Python kept no source" if from_stdin else "2")


def test_recent_syntax():
    program = """
        lazy import numpy as np
        import dataclasses, functools, kdsl

        @dataclasses.dataclass
        class Pair:
            low: Missing
            high: float

        def minus(a: Missing, b):
            return a - b

        @kdsl.kernel
        def f(x: Missing, n: kdsl.Static[Missing]) -> Missing:
            rows = [*(x + k, k) for k in range(n)]
            merged = {**{name: x} for name in "ab"}
            less_one = functools.partial(minus, functools.Placeholder, 1)
            return np.sqrt(sum(rows)), merged["b"], less_one(Pair(x, x).low)

        print(f(3.0, 2) == f.py_func(3.0, 2))
    """
    assert run_python(program) == "True"

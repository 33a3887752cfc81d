"""Has the system's C compiler join an export's parts, and puts the result in place."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from kdsl.export.header import MARK
from kdsl.export.source import HEADER
from kdsl.native.machine import host_machine

_BASELINES = {"x86_64": "-march=x86-64", "aarch64": "-march=armv8-a"}
_COMPILING = ("-std=gnu11", "-O1", "-fPIC", "-fno-strict-aliasing", "-fno-lto", "-w")
_OUTPUTS = {
    ".so": ("-shared", "-Wl,-z,defs", "-Wl,-z,noexecstack", "-Wl,--as-needed", "-pthread", "-lm", "-ldl"),
    ".o": ("-r", "-nostdlib"),
}


def check_destination(path: Path) -> None:
    if path.suffix not in _OUTPUTS:
        raise ValueError(f"export writes a shared library (.so) or an object file (.o); {str(path)!r} is neither")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot export to {path}: there is no folder {path.parent}")
    header = path.with_suffix(".h")
    for each in (path, header):
        if each.is_dir():
            raise IsADirectoryError(f"cannot export to {path}: {each} is a folder")
    first_line = header.read_bytes().lstrip().partition(b"\n")[0] if header.is_file() else b""
    if first_line and MARK.encode() not in first_line:
        raise FileExistsError(f"cannot export to {path}: that would replace {header}, which kdsl did not write")


def find_compiler(triple: str) -> list[str]:
    """The command of one that makes code for this triple: $CC if that does, or else the usual names."""
    family = triple.partition("-")[0]
    usual = [f"{family}-linux-gnu-gcc"]
    if host_machine().triple.startswith(family):
        usual = ["cc", "gcc", "clang", *usual]
    chosen = shlex.split(os.environ.get("CC", ""))
    if chosen and not shutil.which(chosen[0]):
        raise FileNotFoundError(f"export needs a C compiler, and CC names {chosen[0]!r}, which cannot be found")
    for name, *options in filter(None, [chosen, *([each] for each in usual)]):
        if found := shutil.which(name):
            command = [os.path.abspath(found), *options]
            if subprocess.run([*command, "-dumpmachine"], capture_output=True).stdout.startswith(family.encode()):
                return command
    package = "gcc" if "cc" in usual else f"gcc-{family.replace('_', '-')}-linux-gnu"
    raise FileNotFoundError(
        f"export needs a C compiler for {family}, and found no `{usual[0]}`. Install one (on Debian, {package}), or "
        "name one in the environment variable CC"
    )


def link(path: Path, compiler: list[str], triple: str, header: str, files: Mapping[str, bytes]) -> None:
    """The `.c` and `.o` among `files` are the inputs. What is at `path` is replaced only once all has succeeded."""
    try:
        scratch = tempfile.TemporaryDirectory(prefix=".kdsl-", dir=path.parent)  # a rename stays in its file system
    except OSError as error:
        raise type(error)(f"cannot export to {path}: {error.strerror}") from None
    with scratch as folder:
        for name, content in {**files, HEADER: header.encode()}.items():
            Path(folder, name).write_bytes(content)
        inputs = [name for name in files if name.endswith((".c", ".o"))]
        baseline = _BASELINES[triple.partition("-")[0]]
        command = [*compiler, *_COMPILING, baseline, "-o", "output", *inputs, *_OUTPUTS[path.suffix]]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise OSError(f"cannot export to {path}, since {compiler[0]} failed:\n{done.stderr.rstrip()}")
        os.replace(Path(folder, "output"), path)
        os.replace(Path(folder, HEADER), path.with_suffix(".h"))

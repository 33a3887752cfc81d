"""Builds and runs C programs that use exported kernels, on this machine or under qemu-user."""

import builtins
import os
import platform
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

import kdsl
from kdsl.interface.dtypes import kind_of
from kdsl.interface.signature import Argument, ArrayResult, Constant, Record

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
PRELUDE = "#undef NDEBUG\n" + "".join(f"#include <{name}.h>\n" for name in ("assert", "stdio", "stdlib", "string"))


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def tools_for(arch):
    """The C compiler, and what goes before a program's name."""
    if arch == "aarch64" and platform.machine() != arch:
        return tool("aarch64-linux-gnu-gcc"), [tool("qemu-aarch64"), "-L", "/usr/aarch64-linux-gnu"]
    if arch and arch.startswith("x86") and platform.machine() != "x86_64":
        pytest.skip("this machine is no x86-64")
    return tool("cc"), []


def build(folder, source, *inputs, compiler=None, standard="c99"):
    (folder / "main.c").write_text(PRELUDE + source, encoding="utf-8")
    command = [compiler or tool("cc"), f"-std={standard}", *STRICT, "main.c", *inputs, "-lm", "-pthread", "-o", "main"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr


def run(folder, *before, **environment):
    """What the program printed."""
    inherited = {name: value for name, value in os.environ.items() if name != "KDSL_NUM_THREADS"}
    done = subprocess.run(
        [*before, "./main"], cwd=folder, env=inherited | environment, capture_output=True, timeout=100
    )
    assert done.returncode == 0, (done.returncode, done.stderr.decode())
    return done.stdout.decode()


_PROGRAM = """
#include "k.h"
static FILE *out;
static char *memory;
static inline double real(uint64_t bits) { double x; memcpy(&x, &bits, 8); return x; }
static inline void put_real(double x) { fwrite(&x, 8, 1, out); }
static inline void put(int64_t x) { fwrite(&x, 8, 1, out); }
static inline void put_array(const void *data, int size, int ndim, const int64_t *shape, const int64_t *strides) {
    int64_t below = 0, span = size, count = 1;
    for (int i = 0; i < ndim; i++) {
        int64_t reach = (shape[i] - 1) * strides[i] * size;
        put(shape[i]), put(strides[i] * size);
        below -= reach < 0 ? reach : 0, span += llabs(reach), count *= shape[i];
    }
    put((intptr_t)data - (intptr_t)memory), put(count ? below : 0), put(count ? span : 0);
    fwrite((const char *)data - below, 1, count ? span : 0, out);
}
int main(void) {
    FILE *file = fopen("memory", "r+b");
    assert((memory = malloc(SIZE + 1)) && fread(memory, 1, SIZE, file) == SIZE && (out = fopen("result", "wb")));
    CALL
    rewind(file), fwrite(memory, 1, SIZE, file), free(memory);
    return fclose(file) || fclose(out);
}
"""


class Exported:
    """Is called as a kernel is, but has a C program call the export's plain function on a copy of the memory."""

    def __init__(self, kernel, folder, arch=None, lowered_for=None):
        self._kernel, self._arch, self._lowered_for = kdsl.kernel(kernel), arch, lowered_for
        self._folder, self._signature = Path(tempfile.mkdtemp(dir=folder)), None
        self._compiler, self._emulator = tools_for(arch)
        self.py_func = self._kernel.py_func

    def __call__(self, *args, **kwargs):
        lowered = self._kernel.lower(*args, arch=self._arch, **kwargs)
        program, folder = lowered._program, self._folder
        if program.signature != self._signature:
            model = self._kernel.lower(*self._lowered_for, arch=self._arch) if self._lowered_for else lowered
            model.export(folder / "k.o", name="k")
            self._signature = program.signature
        self._leaves = lowered._call.leaves
        passed = self._leaves[: len(self._leaves) - len(program.captured)]
        self._lay_out([leaf.host for leaf in passed if hasattr(leaf, "host")])
        self._fields = iter(re.findall(r"^    .*?(\w+);(?:  //.*)?$", (folder / "k.h").read_text(), re.MULTILINE))
        source = _PROGRAM.replace("SIZE", str(len(self._memory))).replace("CALL", self._call(passed, program.result))
        build(folder, source, "k.o", compiler=self._compiler)
        (folder / "memory").write_bytes(self._memory)
        print(run(folder, *self._emulator, KDSL_NUM_THREADS="3"), end="")
        memory = np.fromfile(folder / "memory", np.uint8)
        for offset, span in self._spans:
            if not np.array_equal(span, after := memory[offset : offset + len(span)]):
                span[...] = after
        with open(folder / "result", "rb") as self._results:
            if self._take():
                kind, message = re.fullmatch(r"([^:\n]+):? ?(.*)", self._results.read().decode(), re.DOTALL).groups()
                raise (program.exceptions.get(kind) or getattr(builtins, kind))(message)
            return self._result(program.result)

    def _lay_out(self, arrays):
        """Arrays keep their overlaps."""
        merged, self._spans, self._memory = [], [], b""
        for start, stop in sorted(np.lib.array_utils.byte_bounds(array) for array in arrays if array.size):
            if merged and start < merged[-1][1]:
                merged[-1][1] = max(merged[-1][1], stop)
            else:
                merged.append([start, stop])
        for start, stop in merged:
            span = np.ctypeslib.as_array((np.ctypeslib.ctypes.c_uint8 * (stop - start)).from_address(start))
            self._memory += bytes(16 + (start - len(self._memory)) % 16)
            self._spans.append((len(self._memory), span))
            self._memory += span.tobytes()

    def _argument(self, leaf):
        if not hasattr(leaf, "host"):
            is_float = kind_of(leaf.spec.dtype) == "f"
            bits = np.float64(leaf.given).view(np.uint64) if is_float else int(leaf.given) % 2**64
            return f"real({bits}u)" if is_float else f"({leaf.spec.dtype.name.replace('bool', 'int8')}_t){bits}u"
        array = leaf.host
        places = [
            offset + leaf.address - span.ctypes.data for offset, span in self._spans if np.may_share_memory(span, array)
        ]
        data = f"(void *)(memory + {places[0]})" if places else "NULL"
        shape, strides = (
            ", ".join(map(str, each)) for each in (array.shape, np.array(array.strides) // array.itemsize)
        )
        steps = "NULL" if array.flags.c_contiguous else f"(int64_t[]){{{strides}}}"
        return f"{data}, (int64_t[]){{{shape}}}, {steps}" if array.ndim else data

    def _call(self, passed, result):
        puts, arguments = list(self._puts(result)), list(map(self._argument, passed))
        frees = "assert(kdsl_k_free(&r) == 0);" * any("put_array" in each for each in puts)
        return f"""
            {"kdsl_k_result r;" * bool(puts)}
            int status = kdsl_k({", ".join(arguments + ["&r"] * bool(puts))});
            put(status);
            if (status) fputs(kdsl_k_error(), out); else {{ {" ".join(puts)} }}
            {frees}"""

    def _array_spec(self, spec):
        return self._leaves[spec.position].spec if isinstance(spec, Argument) else spec

    def _puts(self, spec):
        if isinstance(spec, Record):
            for field in spec.fields:
                yield from self._puts(field)
        elif isinstance(spec, Argument | ArrayResult):
            field, array = f"r.{next(self._fields)}", self._array_spec(spec)
            axes = f"{field}.shape, {field}.strides" if array.ndim else "NULL, NULL"
            yield f"put_array({field}.data, {array.dtype.itemsize}, {array.ndim}, {axes});"
        elif not isinstance(spec, Constant):
            yield f"{'put_real' if kind_of(spec.dtype) == 'f' else 'put'}(r.{next(self._fields)});"
        elif spec.value is not None:
            yield from (f"(void)r.{next(self._fields)};" for _ in range(1 + np.iscomplexobj(spec.value)))

    def _take(self, dtype=np.int64):
        return np.frombuffer(self._results.read(8), dtype)[0]

    def _result(self, spec):
        if isinstance(spec, Record):
            return spec.shell.fill([self._result(field) for field in spec.fields])
        if isinstance(spec, Constant):
            return spec.value
        if not isinstance(spec, Argument | ArrayResult):
            number = self._take(np.float64 if kind_of(spec.dtype) == "f" else np.int64).astype(spec.dtype)
            return number.item() if spec.python else number
        array = self._array_spec(spec)
        axes = [int(self._take()) for _ in range(2 * array.ndim)]
        place, below, size = (int(self._take()) for _ in range(3))
        buffer = bytearray(self._results.read(size))
        for offset, span in self._spans:
            if size and 0 <= place - offset < len(span):
                buffer, below = span, place - offset
        return np.ndarray(axes[::2], array.dtype, buffer, below, axes[1::2])

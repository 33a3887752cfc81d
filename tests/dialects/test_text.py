"""Printing loses nothing, and the stock `xdsl-opt` reads what is printed."""

import importlib.util
import io

import numpy as np
from xdsl.printer import Printer
from xdsl.xdsl_opt_main import xDSLOptMain

import kdsl
from kdsl.dialects.locations import positions_of
from kdsl.dialects.structure import blocks_of
from kdsl.dialects.text import print_ir

V, HALVES = kdsl.spec(np.float32, 1), kdsl.spec(np.float16, 2)


def arrays(x, z):
    x[1:] = x[:-1] * np.inf + x.max()
    for _ in range(len(x)):
        z = z * 1j
    return z.real[::2], np.argmin(x), np.float16(1e-7)


def by_hand(x, counts):
    for block in kdsl.blocks(len(counts)):
        part = kdsl.shared(32, np.float32)
        for thread in kdsl.threads(32):
            part[thread] = x[32 * block + thread]
        for thread in kdsl.threads(32):
            kdsl.atomic_cas(counts, block, kdsl.atomic_add(counts, 0, 1), np.int32(part[31 - thread]))


def generic(module):
    """All that an op holds, apart from names and locations."""
    for op in module.walk():
        op.properties = dict(sorted(op.properties.items()))
        for value in (*op.results, *(argument for block in blocks_of(op) for argument in block.args)):
            value.name_hint = ""
    Printer(stream := io.StringIO(), print_generic_format=True).print_op(module)
    return stream.getvalue()


def assert_round_trips(module, folder):
    text = print_ir(module)
    assert print_ir(kdsl.parse(text)) == text
    (source := folder / "in.mlir").write_text(text)
    xDSLOptMain(args=[str(source), "--print-op-generic", "-o", str(output := folder / "out.mlir")]).run()
    assert generic(kdsl.parse(output.read_text())) == generic(module)


def test_array_operations(tmp_path):
    lowered = kdsl.kernel(arrays).lower(V, kdsl.spec(np.complex64, 1))
    for level in ("traced", "loops"):
        assert_round_trips(lowered.module(level), tmp_path)


def test_vectors_and_tasks(tmp_path):
    lowered = kdsl.kernel(lambda x, keys: x[keys].sum()).lower(V, kdsl.spec(np.int32, 1))
    assert_round_trips(lowered.module("split"), tmp_path)


def test_blocks_and_threads(tmp_path):
    lowered = kdsl.kernel(by_hand).lower(V, kdsl.spec(np.int32, 1), target="cuda")
    for level in ("traced", "split"):
        assert_round_trips(lowered.module(level), tmp_path)


def test_tensor_cores(tmp_path):
    module = kdsl.kernel(lambda a, b: a @ b).lower(HALVES, HALVES, target="cuda").module("split")
    functions = [op for op in module.walk() if op.name in ("func.func", "gpu.func")]
    tiled = [function for function in functions if any(op.name == "tile.copy_async" for op in function.walk())]
    smallest = min(tiled, key=lambda function: len(list(function.walk())))
    for function in set(functions) - {smallest}:  # they would take seconds to parse
        function.detach()
    assert_round_trips(module, tmp_path)


def test_names_and_paths_beyond_ascii(tmp_path):
    path = tmp_path / '数据 "100%" \\.py'
    source = 'def 平方(größe, x_1, x="é\\n"):\n    α = größe[0] + x_1\n    print(x, α)\n    return {"ключ": α}\n'  # noqa: RUF001
    path.write_text(source, encoding="utf-8")
    spec = importlib.util.spec_from_file_location("squares", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    lowered = kdsl.kernel(module.平方).lower(V, 1.0)
    for level in lowered.levels:
        assert_round_trips(lowered.module(level), tmp_path)
        files = {position.file for op in kdsl.parse(lowered.ir(level)).walk() for position in positions_of(op.location)}
        assert files == {str(path)}
    assert "%alpha = arith.addf" in lowered.ir("traced")


def test_it_reads_like_the_source():
    def scale(x):
        total = 0.0
        for i in kdsl.parallel(len(x)):
            total += x[i]
        return total

    lines = [line.strip().partition(" loc(")[0] for line in kdsl.kernel(scale).lower(V).ir("loops").splitlines()]
    assert "%total = kd.parallel %i = %c0 to %x.dim0 step %c1 iter_args(%total_1 = %c0.0) {" in lines
    assert "%1 = kd.load %x[%0] : f32" in lines

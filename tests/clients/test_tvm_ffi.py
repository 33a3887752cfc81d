"""Exported libraries, called through apache-tvm-ffi."""

import ctypes
import gc
import re
import runpy
import subprocess
import weakref
from ctypes import addressof, c_int64
from pathlib import Path

import numpy as np
import pytest
from agreement import marked_line, whole
from driver_library import install_driver_library
from exported import tool
from fake_cuda import FakeCuda
from pages import code_of
from processes import run_python

import kdsl
from kdsl.export.objects import c_source
from kdsl.interface import abi

tvm_ffi = pytest.importorskip("tvm_ffi")
INCLUDE = Path(tvm_ffi.__file__).parent / "include"
MATRIX = kdsl.spec(np.float64, 2)


def exported(folder, function, *arguments, **where):
    kdsl.kernel(function).lower(*arguments, **where).export(folder / "k.so")
    return tvm_ffi.load_module(folder / "k.so")[function.__name__]


def test_tags_layouts_and_functions_are_those_of_the_real_headers():
    tags = zip(["None", "Int", "Bool", "Float", "OpaquePtr", "DLTensorPtr", "Tensor"], abi.Tag, strict=True)
    own = dict(re.findall(r"TAG_(\w+) = (\d+)", c_source("ffi.c")))
    claims = [f"kTVMFFI{name} == {tag.value}" for name, tag in tags]
    claims += [f"kTVMFFIBigInt == {own['BIG_INTEGER']}", f"kTVMFFIStaticObjectBegin == {own['FIRST_OBJECT']}"]
    claims += [f"sizeof(TVMFFIObject) == {abi.OBJECT_HEADER_BYTES}", "offsetof(TVMFFIAny, v_int64) == 8"]
    claims += [f"sizeof(TVMFFIAny) == {ctypes.sizeof(abi.PackedValue)}", "sizeof(TVMFFIByteArray) == 16"]
    claims += [f"offsetof(DLManagedTensor, deleter) == {ctypes.sizeof(abi.DLTensor) + 8}"]
    fields = ["data", "device.device_type", "device.device_id", "ndim", "dtype.code", "dtype.bits", "dtype.lanes"]
    for theirs, (ours, _) in zip([*fields, "shape", "strides", "byte_offset"], abi.DLTensor._fields_, strict=True):
        claims.append(f"offsetof(DLTensor, {theirs}) == {getattr(abi.DLTensor, ours).offset}")
    lines = ["#include <tvm/ffi/extra/c_env_api.h>", "#define FROM_FFI", "#define PackedValue TVMFFIAny"]
    lines += ["#define Bytes TVMFFIByteArray", "#define ManagedTensor DLManagedTensor"]
    lines += re.findall(
        r"^FROM_FFI .*", c_source("ffi.c") + c_source("cuda.c"), re.MULTILINE
    )  # which must not conflict
    lines += [f'_Static_assert({claim}, "");' for claim in claims]
    subprocess.run(
        [tool("cc"), "-fsyntax-only", "-I", INCLUDE, "-xc", "-"], input="\n".join(lines), text=True, check=True
    )


def skalieren_ä(x, factor, out):
    for i, j in kdsl.parallel(x.shape):
        out[i, j] = x[i, j] * factor  # <-


@pytest.fixture(scope="module")
def scale_folder(tmp_path_factory):
    exported(folder := tmp_path_factory.mktemp("größe"), skalieren_ä, MATRIX, 1.0, MATRIX)
    return folder


def test_a_process_without_kdsl_calls_it(scale_folder):
    printed = run_python(f"""
        import ctypes, sys, numpy as np
        ctypes.CDLL({str(scale_folder / "k.so")!r})  # before tvm-ffi is there
        import tvm_ffi
        scale = tvm_ffi.load_module({str(scale_folder / "k.so")!r})["skalieren_ä"]
        x, out = np.arange(630000.0).reshape(900, 700), np.zeros((700, 900))
        scale(x[::-1], 2, out.T)
        try:
            scale(x, 2.5, np.zeros((5, 700)))
        except IndexError as error:
            print((out.T == 2 * x[::-1]).all(), "kdsl" in sys.modules, error)
    """)
    assert printed.startswith("True False index ") and f"{__file__}:{marked_line(skalieren_ä)[0]}:" in printed


@pytest.mark.parametrize(
    ("arguments", "error", "saying"),
    [
        ((whole(2, 2), 1.0), TypeError, r"skalieren_ä\(x, factor, out\) takes 3 arguments, not 2"),
        ((whole(2, 2, dtype=np.float32), 1.0, whole(2, 2)), TypeError, "'x' .* float64 tensor of rank 2"),
        ((whole(2, 2), 1.0, whole(4)), TypeError, "'out' .* float64 tensor of rank 2"),
        ((None, 1.0, whole(2, 2)), TypeError, "must be a tensor"),
        ((whole(2, 2), "1", whole(2, 2)), TypeError, "'factor' .* must be a float"),
        ((np.zeros(33, np.uint8)[1:].view(np.float64).reshape(2, 2), 1.0, whole(2, 2)), ValueError, "aligned"),
    ],
)
def test_bad_arguments(scale_folder, arguments, error, saying):
    with pytest.raises(error, match=saying):
        tvm_ffi.load_module(scale_folder / "k.so")["skalieren_ä"](*arguments)


def test_offsets_null_strides_lanes_and_devices(scale_folder):
    entry = ctypes.CDLL(scale_folder / "k.so")["__tvm_ffi_skalieren_ä"]
    x, out, shape = np.arange(8.0), np.zeros(6), (c_int64 * 2)(2, 3)

    def call(**changes):
        tensors = [abi.DLTensor(each.ctypes.data, 1, 0, 2, 2, 64, 1, addressof(shape)) for each in (x, out)]
        for name, value in changes.items():
            setattr(tensors[0], name, value)
        first, last = ((abi.Tag.DLTENSOR_POINTER, 0, addressof(each)) for each in tensors)
        return entry(None, (abi.PackedValue * 3)(first, (abi.Tag.INT, 0, 1), last), 3, (abi.PackedValue * 1)())

    assert [call(lanes=2), call(device_type=2), call(byte_offset=4), call(data=0), call(shape=0)] == [-1] * 5
    assert not out.any() and call(byte_offset=16) == 0 and out.tolist() == [2, 3, 4, 5, 6, 7]


def many(x, big, n):
    made = x * 2
    return {
        "arrays": (made, made.T[1:], x, x[::-1], x[:0] + 1),
        "numbers": (big + big, n > 0, 1j * n, 2**63),
        "of": ("a", None),
    }


def test_results_are_real_values_that_free_their_memory(tmp_path):
    function, x = exported(tmp_path, many, MATRIX, np.uint64(1), 1), whole(3, 4)
    result, argument = function(x, 2**63 + 2**62 + 1, 3), weakref.ref(x)
    arrays = [np.from_dlpack(each) for each in result["arrays"]]
    np.testing.assert_equal(arrays, list(many(x, np.uint64(1), 3)["arrays"]))
    assert np.shares_memory(arrays[0], arrays[1]) and np.shares_memory(arrays[2], x) and np.shares_memory(arrays[3], x)
    big, flag, parts, constant = result["numbers"]
    assert (big, list(parts), constant, list(result["of"])) == (2**63 + 2, [0, 3], 2**63, ["a", None]) and flag is True
    view = arrays[3]
    del x, result, arrays
    assert argument() is not None and view.tolist() == whole(3, 4)[::-1].tolist()
    del view
    assert argument() is None
    for numbers in [(-1, 1), (2**64, 1), (1, 2**63)]:
        with pytest.raises(RuntimeError, match="out of range"):
            function(whole(1, 1), *numbers)

    def size():
        return int(Path("/proc/self/statm").read_text().split()[0]) * 4096

    large = np.ones((2500, 2000))  # so that `malloc` maps each result on its own
    function(large, 1, 1)
    before, kept = size(), function(large, 1, 1)["arrays"][1]
    assert size() - before >= large.nbytes and np.from_dlpack(kept)[-1, -1] == 2
    del kept
    assert size() - before < large.nbytes


class OnDevice:
    """An array of the stand-in driver, for DLPack."""

    def __init__(self, gpu, values, device):
        self._elements, self._device = gpu.array(values, device), device

    def __dlpack__(self, **_):
        capsule, pointer_in = self._elements.__dlpack__(), ctypes.PYFUNCTYPE(c_int64, ctypes.py_object, ctypes.c_char_p)
        tensor = abi.DLTensor.from_address(pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor"))
        tensor.device_type, tensor.device_id = abi.DeviceType.CUDA, self._device
        return capsule


def add(x, y):
    return x + y


def test_a_stand_in_gpu_gets_the_tensors_device_and_the_current_stream(tmp_path, monkeypatch):
    (gpu := FakeCuda()).install(monkeypatch)
    install_driver_library(gpu, tmp_path, monkeypatch)
    function, values = exported(tmp_path, add, MATRIX, MATRIX, target="cuda"), whole(3, 4)
    on_first, on_second = (tvm_ffi.from_dlpack(OnDevice(gpu, values, device).__dlpack__()) for device in range(2))
    with pytest.raises(TypeError, match="'x' and 'y' of add are on different devices"):
        function(on_first, on_second)
    with pytest.raises(TypeError, match="'y' of add must be on the CUDA device"):
        function(on_first, values)
    with tvm_ffi.use_raw_stream(tvm_ffi.device("cuda:1"), stream := gpu.new_stream(1)):
        result = function(on_second, on_second)
    gpu.thread.contexts.append(1)
    gpu.drain(stream)
    assert result.device == tvm_ffi.device("cuda:1") and len(gpu.blocks) == 3
    assert ctypes.string_at(result.data_ptr(), values.nbytes) == (2 * values).tobytes()
    del result
    gc.collect()
    gpu.drain_all()
    assert len(gpu.blocks) == 2 and gpu.misuses == []


def test_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("page.py").write_text(code_of("docs/export.md"))
    assert runpy.run_path("page.py")["result"]["largest"] == 0.5

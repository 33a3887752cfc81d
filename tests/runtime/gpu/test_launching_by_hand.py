"""What a lowered kernel says of its device functions is enough to launch them by hand."""

import re

import numpy as np
import pytest
from agreement import whole
from on_device import traffic_of

import kdsl


def scale(out, unused, x, factor):
    for i, j in kdsl.parallel(x.shape):
        out[i, j] = factor * x[i, j]


def centre(x, keys, out):
    total = 0.0
    for i in kdsl.parallel(len(keys)):
        total += x[keys[i]]
    out[:] = x - total
    return x * 2


def arguments(library=np):
    x = library.asarray(whole(70, 36, dtype=np.float32))
    return library.zeros_like(x), library.zeros(3, np.int16), x, np.float32(3)


def test_the_parameters_are_those_of_the_ptx_and_the_cuda():
    lowered = kdsl.kernel(scale).lower(*arguments(), target="cuda")
    entries = dict(re.findall(r"\.entry (\w+)\(([^)]*)\)", lowered.ptx()))
    assert [function.name for function in lowered.device_functions()] == list(entries)
    for function in lowered.device_functions():
        arrays = function.parameters[:3]
        assert arrays == (
            ("out_data", "f4", True),
            ("unused_data", "i2", True),
            ("x_data", "f4", True),
        )
        bits = [64 if each.is_pointer else 8 * each.dtype.itemsize for each in function.parameters]
        assert bits == list(map(int, re.findall(r"\.param \.[a-z](\d+)", entries[function.name])))
        declared = re.search(rf"__launch_bounds__\({function.threads}\b.* {function.name}\(([^)]*)\)", lowered.cuda())
        assert re.findall(r"(\w+)(?:,|$)", declared[1]) == [each.name for each in function.parameters]


def test_the_launches_are_those_of_a_call():
    out, _, x, _ = given = arguments()
    (launch,) = kdsl.kernel(scale).lower(*given, target="cuda").launches()
    assert [(launch.function.name, launch.blocks, launch.function.threads, 0)] == traffic_of(scale, *given).launches
    values = {each.name: value for each, value in zip(launch.function.parameters, launch.arguments, strict=True)}
    assert (values["out_data"], values["x_data"]) == (out.ctypes.data, x.ctypes.data)
    assert (values["factor"], values["x_shape0"], values["x_stride0"]) == (3, 70, 36)
    assert not out.any()


def test_memory_of_its_own_comes_from_the_caller():
    lowered, sizes = kdsl.kernel(centre).lower(whole(500), np.arange(9), whole(500), target="cuda"), []
    with pytest.raises(ValueError, match="pass allocate="):
        lowered.launches()
    launches = lowered.launches(lambda size: sizes.append(size) or len(sizes) << 32)
    assert 4000 in sizes and (sizes.index(4000) + 1) << 32 in launches[-1].arguments


@pytest.mark.parametrize(
    ("function", "given", "error", "message"),
    [
        (lambda x: x.sum(), [whole(9)], ValueError, "reads a scalar back"),
        (lambda x: x + 1, [kdsl.spec(float, 1)], TypeError, "is a kdsl.spec"),
        (lambda x, y: x + y, [whole(2), whole(3)], ValueError, "raises ValueError"),
    ],
)
def test_launches_that_cannot_be_listed(function, given, error, message):
    with pytest.raises(error, match=message):
        kdsl.kernel(function).lower(*given, target="cuda").launches(lambda size: 1 << 32)


def test_the_ptx_is_launched_by_hand(cupy, tmp_path):
    def run(function, *given):
        lowered, held = kdsl.kernel(function).lower(*given, arch=f"sm_{cupy.cuda.Device().compute_capability}"), []
        (path := tmp_path / f"{function.__name__}.ptx").write_text(lowered.ptx())
        module = cupy.RawModule(path=str(path))
        for each in lowered.launches(lambda size: held.append(cupy.zeros(size, np.uint8)) or held[-1].data.ptr):
            kernel = module.get_function(each.function.name)
            kernel((each.blocks,), (each.function.threads,), each.arguments, shared_mem=each.shared_bytes)
        cupy.cuda.Device().synchronize()

    run(scale, *(given := arguments(cupy)))
    assert (given[0] == 3 * given[2]).all()
    run(centre, x := cupy.asarray(whole(5000)), cupy.arange(900), out := cupy.zeros(5000))
    assert (out == x - x[:900].sum()).all()

"""PyTorch's tensors in plain kernels. Most calls are made twice: on the Python path, and then natively."""

import sys

import numpy as np
import pytest
from processes import run_python

import kdsl
from kdsl.runtime.dispatch import Dispatcher

torch = pytest.importorskip("torch")


@kdsl.kernel
def add(x, y, out):
    for i in range(len(x)):
        out[i] = x[i] + y[i]


@kdsl.kernel
def twice(x):
    return x + x


@kdsl.kernel
def parts(x):
    return x, x[1::2], x[::-1], x.copy()


def enters_python(call):
    entered = []
    sys.setprofile(lambda frame, *_: entered.append(frame.f_code))
    try:
        call()
    finally:
        sys.setprofile(None)
    return Dispatcher._call.__code__ in entered


@pytest.mark.parametrize("name", ["bool", "uint16", "bfloat16", "float32", "complex64"])
def test_tensors_go_in_and_come_out(name):
    x = torch.arange(10).to(getattr(torch, name))[2:]
    for _ in range(2):
        same, odd, backward, new = parts(x)
        assert same is x and odd.data_ptr() == x[1].data_ptr() and new.data_ptr() != x.data_ptr()
        assert odd.dtype == backward.dtype == new.dtype == x.dtype
        assert (odd.tolist(), backward.tolist(), new.tolist()) == (x.tolist()[1::2], x.tolist()[::-1], x.tolist())
    assert not enters_python(lambda: parts(x))


def test_bfloat16_names_the_package_that_it_needs():
    script = """
        import sys
        sys.modules["ml_dtypes"] = None
        import kdsl, pytest, torch
        with pytest.raises(TypeError) as caught:
            kdsl.kernel(lambda x: x)(torch.ones(2).bfloat16())
        print(caught.value)
        """
    assert run_python(script).endswith("pip install ml_dtypes")


def test_tensors_mix_with_ndarrays():
    both = kdsl.kernel(lambda a, b: (a[1:], b[1:], a + b))
    tensor, array = torch.ones(3), np.ones(3, np.float32)
    for _ in range(2):
        assert list(map(type, both(tensor, array))) == [torch.Tensor, np.ndarray, torch.Tensor]
        assert list(map(type, both(array, tensor))) == [np.ndarray, torch.Tensor, np.ndarray]
        assert np.shares_memory(both(tensor, array)[1], array)


def test_expanded_empty_and_inference_tensors():
    with torch.inference_mode():
        out = torch.zeros(4)
    for _ in range(2):
        add(torch.tensor(2.0).expand(4), torch.arange(4.0), out)
        assert out.tolist() == [2, 3, 4, 5]
        assert twice(torch.empty(0)).shape == (0,)


def test_the_parts_of_complex_numbers_are_views():
    z, imaginary = torch.tensor([1 + 2j, 3 + 4j]), kdsl.kernel(lambda z: z.imag)
    for count in (1, 2):
        imaginary(z).add_(1)
        assert z.tolist() == [1 + (2 + count) * 1j, 3 + (4 + count) * 1j] and z._version == count


def without_storage():
    tensor = torch.ones(3)
    tensor.untyped_storage().resize_(0)
    return tensor


def fake():
    with torch._subclasses.FakeTensorMode():
        return torch.ones(3)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.ones(3, requires_grad=True), "requires grad.*custom_op"),
        (lambda: torch.nn.Parameter(torch.ones(3)), "requires grad"),
        (lambda: torch.ones(3, dtype=torch.complex64).conj(), "resolve_conj"),
        (lambda: torch._neg_view(torch.ones(3)), "resolve_neg"),
        (lambda: torch.ones(3).to_sparse(), "to_dense"),
        (lambda: torch.nested.nested_tensor([torch.ones(3)]), "one by one"),
        (lambda: torch.ones(3, device="meta"), "no memory"),
        (lambda: torch._efficientzerotensor(3), "no memory"),
        (without_storage, "no memory"),
        (fake, "FakeTensor defines its own operations"),
        (lambda: torch.ones(3).to(torch.float8_e5m2), "kernels do not take"),
    ],
)
def test_what_memory_does_not_tell_is_refused(make, message):
    twice(torch.ones(3)), twice(torch.ones(3, dtype=torch.complex64))
    with pytest.raises(TypeError, match=f"argument 'x'.*{message}"):
        twice(make())


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_transforms_lose_no_gradient():
    x = torch.ones(3)
    twice(x)
    with torch.autograd.forward_ad.dual_level():
        assert twice(x).tolist() == [2, 2, 2]
        with pytest.raises(TypeError, match="tangent"):
            twice(torch.autograd.forward_ad.make_dual(x, x))
    with pytest.raises(TypeError, match="no memory"):
        torch.vmap(twice)(torch.ones(2, 3))


def test_parameters_are_taken_where_no_gradient_is_wanted():
    weight = torch.nn.Parameter(torch.ones(3))
    with torch.no_grad():
        add(weight, weight, weight)
        assert not enters_python(lambda: add(weight, weight, weight))
    assert weight.tolist() == [4, 4, 4]
    with pytest.raises(TypeError, match="requires grad"):
        add(weight, weight, weight)


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_autograd_notices_a_write(target):
    kernel, weight = add.with_options(target=target), torch.ones(3, requires_grad=True)
    for _ in range(2):
        read, written = torch.ones(3), torch.ones(3)
        losses = (weight * read).sum(), (weight * written).sum()
        kernel(read, read, written)
        losses[0].backward()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            losses[1].backward()


def test_only_the_version_that_runs_counts_as_writing():
    @kdsl.kernel
    def clear(x, really: kdsl.Static[bool]):
        if really:
            x[:] = 0

    x = torch.ones(3)
    for really in (True, False, False):
        clear(x, really)
    assert x._version == 1


def test_a_plain_kernel_is_a_graph_break_in_torch_compile(capsys):
    @kdsl.kernel
    def scan(x, out, step: kdsl.Static[float]):
        print("scan", len(x))
        out[:] = np.cumsum(x) * step
        return out[1:], x * np.float32(3)

    def model(x):
        out = torch.empty_like(x)
        tail, tripled = scan(x + 1, out, float("0.5"))
        return out * 2, tail - 1, tripled + 1

    graphs = []
    compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph, dynamic=True)
    for x in (torch.rand(5), torch.rand(7), torch.rand(12)[::2]):
        torch.testing.assert_close(compiled(x), model(x))
    assert 2 <= len(graphs) <= 4  # before and after the kernel, and none of kdsl's own code
    assert capsys.readouterr().out.split()[1::4] == ["5", "7", "6"]

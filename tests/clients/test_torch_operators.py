"""Kernels as operators of PyTorch."""

import itertools

import numpy as np
import pytest

import kdsl

torch = pytest.importorskip("torch")
custom_op = pytest.importorskip("kdsl.contrib.torch").custom_op
VECTOR, MATRIX = kdsl.spec(np.float32, 1), kdsl.spec(np.float32, 2)
TABLE = np.arange(3.0)
_names = (f"kdsl_tests::op{number}" for number in itertools.count())


def operator(function, *examples, **options):
    return custom_op(next(_names), kdsl.kernel(function), *examples, **options)


def compiled(function, graphs):
    def count(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    return torch.compile(function, fullgraph=True, dynamic=True, backend=count)


def affine(x, w, bias=None, *, gain=2.0):
    return gain * (x @ w) if bias is None else gain * (x @ w) + bias


@kdsl.kernel
def affine_backward(gradient, x, w, bias, gain):
    return gain * gradient @ w.T, gain * x.T @ gradient, None if bias is None else gradient.sum(axis=0)


def accumulate(x, out, times: kdsl.Static[int] = 1):
    out += x * times
    return out


@pytest.fixture(scope="module")
def layer():
    return operator(affine, MATRIX, MATRIX, backward=affine_backward)


def test_parameters_beyond_ascii_are_spelt_in_it():
    def grow(größe, grosse, β=2.0):
        größe += β * grosse

    op, x = operator(grow, VECTOR, VECTOR), torch.ones(2)
    op(x, torch.ones(2), beta=3.0)
    assert x.tolist() == [4, 4]


def test_the_schema_comes_from_the_kernel(layer):
    assert str(layer._opoverload._schema).endswith("(Tensor x, Tensor w, Tensor? bias=None, float gain=2.) -> Tensor")
    assert operator(accumulate, VECTOR, VECTOR)._schema == "(Tensor x, Tensor(a1!) out, int times=1) -> (Tensor)"


def test_gradients(layer):
    x, w, bias = (torch.rand(shape, dtype=torch.float64, requires_grad=True) for shape in ((3, 4), (4, 2), (2,)))
    torch.testing.assert_close(layer(x, w, bias, gain=3.0), 3 * x @ w + bias)
    for arguments in ((x, w), (x, w, bias, 0.5)):
        assert torch.autograd.gradcheck(layer, arguments)
    torch.library.opcheck(layer, (x, w, bias))


def test_one_graph_serves_all_sizes(layer):
    def loss(x, w):
        return (layer(x, w).relu() * torch.arange(w.shape[1])).sum()

    graphs = []
    fast = compiled(loss, graphs)
    for shapes in (((3, 4), (4, 5)), ((9, 2), (2, 6))):
        x, w = (torch.rand(shape, dtype=torch.float64, requires_grad=True) for shape in shapes)
        expected = (2 * x @ w * torch.arange(w.shape[1])).sum()
        torch.testing.assert_close(torch.autograd.grad(fast(x, w), (x, w)), torch.autograd.grad(expected, (x, w)))
    assert len(graphs) == 1


def test_results_tuples_and_a_backward_function():
    def product(pair, power):
        return np.exp(pair[0] * pair[1]), power

    def backward(gradient, _, result, __, pair, power):
        return gradient * result * pair[1], gradient * result * pair[0]

    op = operator(product, (VECTOR, VECTOR), 1, backward=backward, saves_results=True)
    pair = [torch.rand(3, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    assert torch.autograd.gradgradcheck(lambda a, b: op([a, b], 4)[0], pair)
    assert op(pair, 4)[1] == 4


def test_a_written_argument():
    op, x, out = operator(accumulate, VECTOR, VECTOR), torch.arange(4.0), torch.ones(4)
    torch.library.opcheck(op, (x, out, 2))
    result = compiled(lambda x, out: op(x, out[1:], 2) + out.sum(), [])(x[1:], out)
    assert out.tolist() == [1, 3, 5, 7] and result.tolist() == [19, 21, 23]
    weight = torch.nn.Parameter(torch.ones(4))
    with pytest.raises(TypeError, match=r"writes `out`.*requires grad"):
        op(weight, out)
    with torch.no_grad():
        op(x, weight)
    assert weight.tolist() == [1, 2, 3, 4]


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_no_gradient_is_dropped_without_a_backward():
    op, x = operator(lambda x: x + x, VECTOR), torch.ones(3)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        op(x.clone().requires_grad_()).sum().backward()
    with pytest.raises(TypeError, match="tangent"):
        torch.func.jvp(op, (x,), (x,))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_results_never_alias(dtype):
    def parts(x):
        y = x + x
        return x, x[1:], y, y, y.T, y[1:], x[:0], x.max(), TABLE, 7

    op, x = operator(parts, MATRIX), torch.rand(3, 4).to(dtype)
    torch.library.opcheck(op, (x,), test_utils=["test_schema", "test_faketensor"])
    for result, expected in zip(op(x), parts(x), strict=True):
        assert result.is_contiguous() and result.tolist() == torch.as_tensor(expected).tolist()


def test_sizes_that_depend_on_the_data():
    def positive(x, y):
        kept = x > 0
        chosen = y[kept]
        return chosen, chosen * 2

    op, x = operator(positive, VECTOR, VECTOR), torch.tensor([1.0, -2, 3, 4])
    torch.library.opcheck(op, (x, x))
    twice = operator(lambda x: x[1:] + x[1:], VECTOR)
    assert compiled(lambda x: twice(torch.stack(op(x, x)).sum(0)), [])(x).tolist() == [18, 24]


def test_inductor_takes_the_results_as_they_are(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    op = operator(lambda x, n: ((x * 2).T, np.zeros(n // 2, x.dtype)), MATRIX, 0)

    @torch.compile(fullgraph=True, dynamic=True)
    def model(x):
        return op(x, x.shape[0] + 1)

    for x in (torch.rand(3, 4), torch.rand(8, 5)):
        torch.testing.assert_close(model(x), (x.T * 2, torch.zeros((len(x) + 1) // 2)))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_operators_on_cuda(layer):
    x, w = (torch.rand(shape, dtype=torch.float64, device="cuda", requires_grad=True) for shape in ((3, 4), (4, 2)))
    assert torch.autograd.gradcheck(layer, (x, w), nondet_tol=1e-12)
    torch.library.opcheck(layer, (x, w))
    add, parts = operator(accumulate, MATRIX, MATRIX), operator(lambda x: (x[1:], x.sum(), x[x > 9]), MATRIX)

    @torch.compile(fullgraph=True, dynamic=True)
    def model(x, w, out):
        tail, total, large = parts(add(layer(x, w) + 1, out))
        return tail * total + large.sum()

    out, expected = x.new_zeros(3, 2), (2 * x @ w + 1).detach()
    with torch.no_grad():
        torch.testing.assert_close((model(x, w, out), out), (expected[1:] * expected.sum(), expected))
    version = out._version
    for count in (1, 2):
        kdsl.kernel(accumulate)(expected, out)
        assert out._version == version + count


def writes_if(x, really: kdsl.Static[bool]):
    if really:
        x[0] = 1
    return x + 1


def writes_table(x):
    TABLE[0] = x[0]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: custom_op("a::b", affine), "a kdsl.kernel"),
        (lambda: operator(affine, MATRIX), r"parameters \(x, w, bias, gain\)"),
        (lambda: operator(lambda x, f: f(x), VECTOR, np.sin), "cannot take <ufunc 'sin'> for `f`"),
        (lambda: operator(lambda x: {"y": x}, VECTOR), "not a dict"),
        (lambda: operator(lambda n: np.zeros(n), 3), "needs a tensor"),
        (lambda: operator(lambda x: None, VECTOR), "neither writes nor returns"),
        (lambda: operator(writes_table, VECTOR), "cannot see `TABLE`"),
        (lambda: operator(accumulate, VECTOR, VECTOR, backward=affine_backward), "no backward.*`out`"),
        (lambda: operator(lambda x: -x, VECTOR, backward=kdsl.kernel(lambda g, x: (g, g))), "must return 1 values"),
        (lambda: operator(writes_if, VECTOR, False)(torch.ones(2, device="meta"), True), "now writes `x`"),
        (lambda: operator(writes_if, VECTOR, False)(torch.ones(2), True), "now writes `x`"),
        (lambda: operator(lambda *xs: -xs[0], VECTOR), "fixed parameters"),
    ],
)
def test_mistakes(attempt, message):
    with pytest.raises(TypeError, match=message):
        attempt()

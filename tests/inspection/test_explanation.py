"""`explain()` names each decision under its source line, and agrees with the IR."""

import re

import numpy as np
import pytest
from agreement import fast_ir, whole
from xdsl.dialects import math

import kdsl

V, M, KEYS = kdsl.spec(np.float32, 1), kdsl.spec(np.float32, 2), kdsl.spec(np.int32, 1)


class Facts(str):
    def of(self, code):
        """Those under the one source line that holds `code`."""
        (found,) = (part for part in self.split("\n\n")[1:] if code in part.partition("\n")[0])
        return found.partition("\n")[2]


def explain(function, *arguments, options=None, version=None, **where):
    where = where or {"arch": "x86-64-v3"}
    return Facts(kdsl.kernel(function, **options or {}).lower(*arguments, **where).explain(version))


def skewed(a):
    for i in range(1, a.shape[0]):
        for j in range(a.shape[1] - 1):
            a[i, j] = a[i - 1, j + 1] + 1


def gather(x, keys, out):
    total = 0.0
    for i in kdsl.parallel(len(out)):
        out[i] = x[keys[i]]
        total += out[i]
    return total


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def matmul(a, b, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            for k in range(a.shape[1]):
                out[i, j] += a[i, k] * b[k, j]


def test_a_dependence_is_named():
    facts = explain(skewed, M)
    assert re.search(r"not threaded or vectorised: .*`a\[i, j\]`.* writes .*`a\[i - 1, j \+ 1\]`", facts.of("for i"))
    assert "loop j: threaded" in facts.of("for j") and "loop j: vectorised" in facts.of("for j")
    assert facts.endswith("No checks remain.\n")


def test_the_lanes_are_those_of_the_code():
    for arch in ("x86-64-v2", "x86-64-v4"):
        lanes = re.search(r"vectorised: (\d+) lanes", explain(skewed, M, arch=arch))[1]
        assert re.search(r"simd.load .* vector<(\d+)xf32>", fast_ir(skewed, M, arch=arch))[1] == lanes


def test_reductions_and_remaining_checks():
    facts = explain(gather, V, KEYS, V)
    assert facts.of("total +=").strip() == "reduction: sum into `total`, accumulated in float32"
    assert facts.of("x[keys[i]]").split("\n") == [
        "    check remains, in a loop: the index on axis 0 of `x[keys[i]]` may be out of range"
    ]
    assert "check remains" not in explain(gather, V, KEYS, V, options={"checks": False})


def test_accumulators_that_are_wider_than_their_elements():
    def sums(halves, bytes_, keys, bins):
        for i in kdsl.parallel(len(keys)):
            bins[keys[i]] += 1
        first = halves.sum()
        second = bytes_.sum()
        return first, second, kdsl.reduce(lambda a, b: np.hypot(a, b) * 1, halves.astype(np.float64), 0.0)

    facts = explain(sums, kdsl.spec(np.float16, 1), kdsl.spec(np.uint8, 1), KEYS, kdsl.spec(np.uint32, 1))
    assert "reduction: sum into the elements of `bins`, accumulated in uint32" in facts.of("bins[keys[i]]")
    assert "reduction: sum, accumulated in float32" in facts.of("first =")
    assert "reduction: sum, accumulated in uint64" in facts.of("second =")
    assert "reduction: combination, accumulated in float64" in facts.of("return")


def test_each_reason_for_order():
    def serial(x, keys, out):
        s = 0.0
        for a in range(len(x)):
            s = s / 2 + x[a]
        for b in range(len(x)):
            out[keys[b]] += 1
        for c in range(len(x)):
            print(c)
        for d in range(len(x)):
            s += x[d]
        for e in range(len(x)):
            x[e] += out[keys[e]]
        for f in range(2):
            x[f] = s
        while s > 1:
            s /= 3
        return s

    facts = explain(serial, V, KEYS, V, options={"strict": True})
    assert "each iteration needs `s` from the one before" in facts.of("for a")
    assert re.search(r"`out\[keys\[b\]\]`.* may write", facts.of("for b"))
    assert "`print(c)`" in facts.of("for c") and "`strict=True`" in facts.of("for d")
    assert "may raise" in facts.of("for e") and "unrolled" in facts.of("for f") and "is another" in facts.of("while")
    assert not re.search(r"simd\.|launch\.", fast_ir(serial, V, KEYS, V, options={"strict": True}))


def test_the_operations_of_one_line_are_told_apart():
    facts = explain(lambda a, b, c: a @ b * 2 + c, M, M, V).of("lambda")
    product, scaled, _ = re.split(r"\n(?=    `)", facts)
    assert product.startswith("    `a @ b`") and "tiled into panels" in product and "tiled in registers" in product
    assert scaled == "    `a @ b * 2`\n      fused into `a @ b * 2 + c`, with no array of its own"


def test_fusion_and_why_not():
    facts = explain(softmax, M)
    assert "fused into `np.exp(" in facts.of("e =") and "tiled together with" in facts.of("e =")
    assert "loop r: fused with loop j of `np.exp(" in facts.of("return")

    def shift(x):
        x[1:] = x[:-1] * 2

    assert "may be overwritten" in (facts := explain(shift, V)) and "not fused with" in facts
    assert "a dependence, through other iterations' elements of `x`" in facts


def test_a_helper_is_told_under_each_call():
    def largest(row):
        m = row[0]
        for k in range(len(row)):
            m = max(m, row[k])
        return m

    def both(x, keys):
        first = largest(x)
        return first, largest(keys)

    found = re.findall(r"(?m)^\S+ > \S+: m = max.*\n +reduction: maximum into `m`.* (\w+)$", explain(both, V, KEYS))
    assert found == ["float32", "int32"]


def test_it_follows_the_version_that_the_arguments_reach():
    def double(x, out):
        for i in kdsl.parallel(len(x)):
            out[i] = 2 * x[i]

    x = whole(9)
    assert "loop i: vectorised" in explain(double, x, x)
    for arguments in [(x[1:], x[:-1]), (x, np.lib.stride_tricks.as_strided(whole(1), [9], [0]))]:
        assert "`general`" in (facts := explain(double, *arguments)) and "may overlap" in facts.of("for i")
    assert "at the borders only" in explain(double, V, V, version="disjoint").of("out[i]")
    assert "runs in order" in (facts := explain(double, V, V, options={"optimise": False})) and "loop i" not in facts
    with pytest.raises(ValueError, match="in_range, disjoint, general"):
        explain(double, V, V, version="fast")


def test_on_a_gpu():
    facts = explain(skewed, M, target="cuda")
    assert "not mapped to threads: a dependence" in facts.of("for i") and "on the host" in facts.of("for i")
    assert "loop j: mapped to the threads of a grid" in facts.of("for j")
    facts = explain(softmax, M, target="cuda")
    assert "a team of threads" in facts.of("e =") and "warp shuffles" in facts and "vectorised" not in facts


@pytest.mark.parametrize("arch", ["sm_75", "sm_80"])
def test_tensor_cores_are_named_only_where_they_are_used(arch):
    halves = kdsl.spec(np.float16, 2)
    facts = explain(lambda a, b: a @ b, halves, halves, target="cuda", arch=arch)
    assert "mapped to a grid in tiles" in facts and ("tensor cores" in facts) == (arch == "sm_80")


@pytest.mark.parametrize("schedule", [None, lambda s: s.reorder("i", "k", "j")])
def test_an_element_is_an_accumulator_wherever_it_is_kept(schedule):
    facts = explain(matmul, M, M, M, options={"schedule": schedule})
    assert facts.of("+=").strip() == "reduction: sum into the elements of `out`, accumulated in float32"
    assert ("scheduled by hand: reorder" in facts.of("for k")) == bool(schedule)


def test_watching_changes_no_code():
    lowered = kdsl.kernel(matmul).lower(M, M, M)
    assert "tiled in registers" in lowered.explain()
    assert lowered.ir("scheduled") == kdsl.kernel(matmul).lower(M, M, M).ir("scheduled")


def test_which_rewrites_fired():
    @kdsl.rewrite(level="split")
    def late(op: math.SqrtOp, x):
        return x

    @kdsl.rewrite
    def idle(op: math.CosOp, x):
        return x

    def f(x):
        y = np.log(1 + x)
        return np.sqrt(y)

    accurate = kdsl.rule(lambda x: np.log(1 + x), lambda x: np.log1p(x))
    facts = explain(f, 1.0, options={"rewrites": [accurate, late, idle]})
    assert "rewrite accurate fired at `traced`" in facts.of("y =")
    assert "rewrite late fired at `split`, on math.sqrt" in facts.of("return") and "idle" not in facts

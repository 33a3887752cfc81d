"""Takes random steps over some nests. Each is refused, or leaves the result as Python has it.

For a long run: python tests/support/random_schedules.py FIRST_SEED COUNT [TARGET]
"""

import contextlib
import random
import sys
from collections import Counter

import numpy as np
from agreement import assert_agrees, whole

import kdsl

NESTS = {}
_EXTENTS = (0, 1, 2, 3, 5, 8, 9, 13, 16, 17, 19)
_AXES = ("block.x", "block.y", "thread.x", "thread.y")
_STEPS = ["split"] * 4 + ["reorder"] * 5 + ["stage"] * 3 + ["tile", "fuse", "fuse", "prefetch", "bind", "bind"]
_STEPS += ["unroll", "parallelize", "vectorize"] * 2


def nest(make):
    """`make` takes three extents, and gives the arguments."""
    return lambda function: NESTS.setdefault(function, make) and function


def _product(n, m, p):
    return whole(n, p), whole(p, m, seed=1), whole(n, m, seed=2)


def _grid(n, m, p):
    return whole(n, m), whole(n, m, seed=1)


@nest(_product)
def accumulate(a, b, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            for k in range(a.shape[1]):
                out[i, j] += a[i, k] * b[k, j]


@nest(_product)
def total_then_store(a, b, out):
    for i, j in kdsl.parallel(out.shape):
        total = out[i, j]
        for k in range(a.shape[1]):
            total += a[i, k] * b[k, j]
        out[i, j] = max(total, 0.0)


@nest(_product)
def cleared_first(a, b, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = 0
            for k in range(a.shape[1]):
                out[i, j] += a[i, k] * b[k, j]


@nest(lambda n, m, p: (np.cumsum(whole(n + 1, dtype=np.int64, low=0, high=3)), whole(2 * n + 2, m), whole(n, m)))
def sparse_rows(starts, values, out):
    found = False
    for i in kdsl.parallel(len(out)):
        for j in range(out.shape[1]):
            for k in range(starts[i], starts[i + 1]):
                out[i, j] += values[k, j]
                found |= values[k, j] > 7
    return bool(found)


@nest(_product)
def horner(a, b, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            value = 1
            for k in range(a.shape[1]):
                value = (value * 3 + int(a[i, k] - b[k, j])) % 1009
            out[i, j] = value


@nest(_grid)
def wavefront(a, b):
    for i in range(1, a.shape[0]):
        for j in range(1, a.shape[1]):
            a[i, j] = (a[i - 1, j] + 2 * a[i, j - 1] + b[i, j]) % 11


@nest(_grid)
def skewed(a, b):
    for i in range(2, a.shape[0]):
        for j in range(a.shape[1] - 4):
            a[i, j] = (a[i - 2, j + 1] + a[i, j + 4] + b[i, j]) % 11


@nest(_grid)
def sweeps(a, b):
    for t in range(3):
        for i in range(1, a.shape[0] - 1):
            for j in range(a.shape[1]):
                b[i, j] = (a[i - 1, j] + a[i + 1, j] + t) % 7
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                a[i, j] += b[i, j]


@nest(_grid)
def swapped(a, b):
    for t in range(len(a) % 4):
        for i in range(1, a.shape[0]):
            for j in range(a.shape[1]):
                b[i, j] = (a[i - 1, j] + b[i, j] + t) % 7
        a, b = b, a


@nest(_grid)
def sums(a, b):
    total, largest = 0.0, -100.0
    for i in range(a.shape[0]):
        row = 0.0
        for j in range(a.shape[1]):
            row += a[i, j]
            largest = max(largest, b[i, j])
        total += row * i
        for j in range(a.shape[1]):
            a[i, j] -= row
    return float(total), float(largest)


@nest(lambda n, m, p: (whole(n, n), whole(n, m), whole(n)))
def triangle(a, b, x):
    for i in range(len(x)):
        for k in range(i):
            x[i] = (x[i] - a[i, k] * x[k]) % 13
            for j in range(b.shape[1]):
                b[i, j] += a[i, k]


@nest(lambda n, m, p: (whole(n, m, dtype=np.int64, low=0, high=p + 1), whole(n, m), whole(p + 1), whole(n)))
def scatter(keys, a, bins, last):
    for i in kdsl.parallel(keys.shape[0]):
        for j in range(keys.shape[1]):
            bins[keys[i, j]] += a[i, j]
            if a[i, j] > 0:
                last[i] = j


@nest(lambda n, m, p: (whole(n, m, dtype=np.int64, low=-1, high=p + 1 + n % 2), whole(p + 1), whole(n, m)))
def gather(keys, x, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = x[keys[i, j]]


@nest(lambda n, m, p: (whole(n, m), whole(min(p, 4)), whole(n, m, seed=1)))
def branches(a, taps, out):
    for i in range(a.shape[0]):
        if i % 3 != 1:
            for j in range(a.shape[1]):
                for k in range(len(taps)):
                    if j >= k:
                        out[i, j] += a[i, j - k] * taps[k]


@nest(lambda n, m, p: (whole(n * m), whole(n, m), m))
def flattened(x, a, width):
    for i in range(len(a) - 1, -1, -2):
        shifted = a[i] + 1
        for j in range(width):
            x[i * width + j] += shifted[j]


@nest(lambda n, m, p: (whole(n, 3, dtype=np.complex128) * 1j, whole(3, m, dtype=np.complex128), whole(n, m) + 2j))
def short_and_complex(a, b, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            for k in range(3):
                out[i, j] += a[i, k] + b[k, j]


def _step(rng, s, arrays):
    name, loops = rng.choice(_STEPS), list(s.loops)
    loop, size = rng.choice(loops), lambda: rng.choice((1, 2, 3, 4, 4, 8))
    some = lambda count: rng.sample(loops, min(count, len(loops)))
    arguments = {
        "split": (loop, size()),
        "tile": (*(some(2) * 2)[:2], size(), size()),
        "fuse": (some(2) * 2)[:2],
        "reorder": some(rng.randint(2, 5)),
        "bind": (loop, rng.choice(_AXES)),
        "stage": (rng.choice(arrays), loop),
        "prefetch": (rng.choice(arrays), loop, size()),
    }
    return name, arguments.get(name, (loop,))


def try_seed(seed, target):
    """Returns the steps that were taken."""
    rng, taken = random.Random(seed), []
    function = list(NESTS)[seed % len(NESTS)]
    arrays = function.__code__.co_varnames[: function.__code__.co_argcount]

    def plan(s):
        own = random.Random(seed)
        taken.clear()
        for _ in range(own.choice((4, 10, 20, 30))):
            name, arguments = _step(own, s, arrays)
            # The time to compile grows with the copies, and on a GPU each may be a launch of its own.
            unrolls_more = name == "unroll" and sum(each[0] == name for each in taken) >= (3 if target == "cpu" else 1)
            if not unrolls_more and (len(s.loops) < 7 or name not in ("split", "tile")):
                with contextlib.suppress(kdsl.ScheduleError):
                    getattr(s, name)(*arguments)
                    taken.append((name, *arguments))

    kernel = kdsl.kernel(function, schedule=plan, target=target, strict=rng.random() < 0.15, cache=False)
    for extents in [(16, 16, 16), (17, 19, 9), *([rng.choice(_EXTENTS) for _ in range(3)] for _ in range(6))]:
        try:
            assert_agrees(kernel, NESTS[function](*extents))
        except BaseException as error:
            error.add_note(f"seed {seed}: {function.__name__}{tuple(extents)} on {target} after {taken}")
            raise
    return taken


def main(first, count, target="cpu"):
    steps, failures = Counter(), 0
    for seed in range(int(first), int(first) + int(count)):
        if seed % 50 == 0:
            print(f"at seed {seed}", flush=True)
        try:
            steps.update(name for name, *_ in try_seed(seed, target))
        except Exception as error:
            failures += 1
            print(repr(error)[:300], *error.__notes__, flush=True)
    print(f"{failures} failures; steps taken: {dict(steps)}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

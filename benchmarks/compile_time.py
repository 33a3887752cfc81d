"""Times the first call of generated kernels of several kinds, at two lengths, to show how compile time grows."""

import runpy
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import kdsl

STATEMENTS = {
    "arithmetic": "v = v * {k}.5 + x[i]",
    "stencil": "v += x[i + {k}] * {k}",
    "stores": "out[i, {k}] = v + {k}",
    "branches": "if v > {k}: v = v * 0.5 - x[i]",
    "exits": "if v == -{k}: continue",
}
OUTSIDE_LOOPS = {
    "loops": "for i in kdsl.parallel(len(out)): out[i, 0] += x[i] * {k}",
    "expressions": "x = x * {k}.5 + x[::-1][::-1]",
    "updates": "out[1:] += out[:-1] * {k}",
    "reductions": "x = x - x.max() * {k}",
}


def source(kind, count):
    if kind in OUTSIDE_LOOPS:  # a line of these counts as two statements
        lines = (f"    {OUTSIDE_LOOPS[kind].format(k=k)}\n" for k in range(count // 2))
        return f"import kdsl\ndef f(x, out):\n{''.join(lines)}    return x\n"
    body = "".join(f"        {STATEMENTS[kind].format(k=k)}\n" for k in range(count))
    head = "import kdsl\ndef f(x, out):\n    for i in kdsl.parallel(len(out)):\n        v = x[i]\n"
    return f"{head}{body}        out[i, 0] = v\n"


def seconds(kind, count):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "generated.py")
        path.write_text(source(kind, count))
        kernel = kdsl.kernel(runpy.run_path(str(path))["f"], cache=False)
        start = time.process_time()
        kernel(np.ones(count + 9), np.ones((9, count)))
        return time.process_time() - start


if __name__ == "__main__":
    seconds("arithmetic", 1)  # imports the compiler
    print(f"{'statements':12}{200:>9}{2000:>9}   ratio")
    for kind in sys.argv[1:] or STATEMENTS | OUTSIDE_LOOPS:
        short, long = seconds(kind, 200), seconds(kind, 2000)
        print(f"{kind:12}{short:8.2f}s{long:8.2f}s{long / short:8.1f}", flush=True)

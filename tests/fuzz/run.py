"""Compares random kernels with CPython, for as long as you like, and writes each failure as a script."""

import argparse
import math
import re
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))

from fuzzing.campaign import Tally, distinct_cases
from fuzzing.cases import STYLES
from fuzzing.oracle import VARIANTS, WITHOUT_GPU
from fuzzing.reproduction import script_of
from fuzzing.shrinking import shrink
from fuzzing.worker import Worker

_INSPECT_EVERY, _PRINT_EVERY = 100, 200  # looking for vector code costs another compilation
_SHRUNK_PER_KIND = 3


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--style", choices=STYLES, default="loops")
    parser.add_argument("--programs", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=math.inf, help="after which no program is begun")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=WITHOUT_GPU)
    parser.add_argument("--others-every", type=int, default=1, metavar="N", help="thins out all variants but the first")
    parser.add_argument("--longest", type=int, default=math.inf, metavar="CHARACTERS", help="short ones compile faster")
    parser.add_argument("--matching", default="", metavar="REGEX", help="keeps to programs that contain it")
    parser.add_argument("--shrink", type=float, default=10, metavar="SECONDS", help="for the first few of each kind")
    parser.add_argument("--out", type=Path, help="the folder for failures; by default a new temporary one")
    return parser.parse_args()


class Run:
    def __init__(self, options):
        self.tally, self.stopped = Tally(), False
        self._options, self._lock, self._started = options, threading.Lock(), time.monotonic()
        cases = distinct_cases(options.programs, options.seed, options.longest, options.style, options.matching)
        self._cases = enumerate(cases)
        self.folder = options.out or Path(tempfile.mkdtemp(prefix="kdsl-fuzz-"))

    def work(self):
        with Worker() as worker:
            while not self.stopped and (numbered := self._next_case()):
                number, case = numbered
                report = worker.check(case, self._variants(number), inspect=number % _INSPECT_EVERY == 0)
                if self._count(case, report):
                    self._save(number, case, report.failure, worker)

    def _next_case(self):
        with self._lock:
            return next(self._cases, None) if time.monotonic() - self._started < self._options.seconds else None

    def _variants(self, number):
        first, *others = self._options.variants
        return [first, *(each for at, each in enumerate(others) if (number + at) % self._options.others_every == 0)]

    def _count(self, case, report):
        with self._lock:
            self.tally.add(case, report)
            if self.tally.programs % _PRINT_EVERY == 0:
                print(f"{self.tally.programs} programs in {time.monotonic() - self._started:.0f} s", flush=True)
        return report.failure

    def _save(self, number, case, failure, worker):
        folder = self.folder / re.sub(r"\W+", "-", f"{failure.variant} {failure.kind}").strip("-")
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{self._options.seed}-{number}.py"
        path.write_text(script_of(case, failure))
        print(path, flush=True)
        if self._options.shrink and len(self.tally.failures[failure.variant, failure.kind]) <= _SHRUNK_PER_KIND:
            shrunk = shrink(case, failure, worker, self._options.shrink)
            path.with_stem(f"{path.stem}-shrunk").write_text(script_of(*shrunk))


def main():
    options = parse_options()
    run = Run(options)
    with ThreadPoolExecutor(options.jobs) as threads:
        try:
            for job in [threads.submit(run.work) for _ in range(options.jobs)]:
                job.result()
        finally:  # after Ctrl-C too
            run.stopped = True
            print(run.tally, f"Scripts of failures are in {run.folder}", sep="\n")
    return bool(run.tally.failures)


if __name__ == "__main__":
    sys.exit(main())

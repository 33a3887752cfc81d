"""Checks many distinct programs, and keeps count of what was compared and what failed."""

import itertools
import math
import re
from collections import Counter, defaultdict

from fuzzing.cases import draw_cases

_BATCH = 200


def distinct_cases(count, seed, longest=math.inf, style="loops", matching=""):
    seen = set()
    for batch in itertools.count():
        for case in draw_cases(min(count + 1, _BATCH), f"{seed}/{batch}", style):
            if case.source not in seen and len(case.source) <= longest and re.search(matching, case.source):
                seen.add(case.source)
                yield case
                if len(seen) == count:
                    return


class Tally:
    def __init__(self):
        self.programs = self.compared = self.returned = self.raised = self.inspected = self.vectorised = 0
        self.skipped, self.transformations = Counter(), Counter()
        self.failures = defaultdict(list)

    def add(self, case, report):
        self.programs += 1
        self.compared += bool(report.returned or report.raised)
        self.returned += report.returned
        self.raised += report.raised
        self.inspected += report.vectorised is not None
        self.vectorised += bool(report.vectorised)
        self.skipped.update(report.skipped)
        self.transformations.update(report.transformations)
        if report.failure:
            self.failures[report.failure.variant, report.failure.kind].append((case, report.failure))

    def __str__(self):
        lines = [
            f"{self.compared} distinct programs compared, of {self.programs} written",
            f"{self.returned} inputs ran to the end, {self.raised} raised, {self.skipped.total()} were skipped",
            *(f"  {count} for {reason}" for reason, count in self.skipped.most_common()),
            f"{self.vectorised} of {self.inspected} inspected programs have vector code",
            *(f"  {count} programs: {text}" for text, count in self.transformations.most_common()),
            f"{sum(map(len, self.failures.values()))} failures",
            *(f"  {len(found)} on {variant}: {kind}" for (variant, kind), found in sorted(self.failures.items())),
        ]
        return "\n".join(lines)

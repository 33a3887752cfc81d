from processes import run_python

PRELUDE = """
    import resource, time
    import numpy as np
    import kdsl

    @kdsl.kernel
    def mix(x, first, last, step):
        total = 0.0
        for n in range(first, last, step):
            a, b, c = np.empty(n), np.empty(n), np.empty(n)
            for i in range(n):
                a[i], b[i], c[i] = x[0], x[1], x[2]
            total += a[int(x[0])] + b[int(x[1])] + c[int(x[2])]
        return total

    def resident():
        return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()

    x = np.ones(3)
    mix(x, 2, 3, 1)
"""


def test_temporaries_are_reused_and_then_given_back():
    output = run_python(
        PRELUDE
        + """
    before, faults = resident(), []
    for _ in range(20):
        assert mix(x, 400_000, 400_001, 1) == 3
        faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
    print(faults[-1] - faults[0] < 400)  # one array has 781 pages

    mix(x, 5_000_000, 5_000_001, 1)
    print(resident() - before > 100 << 20)
    deadline = time.monotonic() + 60
    while resident() - before > 20 << 20 and time.monotonic() < deadline:
        time.sleep(0.1)
    print(resident() - before <= 20 << 20)
    """
    )
    assert output.split() == ["True"] * 3


def test_arrays_that_grow_or_shrink_leave_no_trail():
    output = run_python(
        PRELUDE
        + """
    before = resident()
    print(mix(x, 500_000, 1_000_000, 10_000), mix(x, 1_000_000, 500_000, -10_000), resident() - before < 60 << 20)
    """
    )
    assert output.split() == ["150.0", "150.0", "True"]

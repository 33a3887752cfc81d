"""Two rules repair a formula that loses its digits when the interest rate is tiny. The kernel is not edited."""

import numpy as np

import kdsl

log1p = kdsl.rule(lambda x: np.log(1 + x), lambda x: np.log1p(x))
expm1 = kdsl.rule(lambda x: np.exp(x) - 1, lambda x: np.expm1(x))


@kdsl.kernel
def savings(rate, periods):
    """What one coin in each period grows to."""
    growth = np.exp(periods * np.log(rate + 1)) - 1
    return growth / rate


def main():
    rate, periods = np.float32([1e-2, 1e-4, 1e-6, 1e-8]), 360
    exact = sum((1 + rate.astype(np.float64)) ** k for k in range(periods))
    errors = {}
    for name, kernel in ("as written", savings), ("with the rules", savings.with_options(rewrites=[log1p, expm1])):
        errors[name] = abs(kernel(rate, periods) / exact - 1)
        print(f"{name:15} relative errors:", *(f"{error:8.1e}" for error in errors[name]))
    return errors


if __name__ == "__main__":
    main()

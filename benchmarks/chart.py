#!/usr/bin/env python3
"""Draw the table that race.py prints: `python race.py | python chart.py race.svg`."""

import importlib
import sys

import matplotlib.pyplot as plt
from case import CASES

importlib.import_module("suite")


def main():
    rows = (line.split() for line in sys.stdin)
    ratios = {row[0]: float(row[-1]) for row in rows if row and row[0] in CASES and row[-1] != "-"}
    names = sorted(ratios, key=ratios.get)
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "kdsl"})
    figure, axes = plt.subplots(figsize=(7, 6), layout="constrained")
    colours = ["tab:blue" if ratios[name] >= 1 else "tab:red" for name in names]
    bars = axes.barh(names, [ratios[name] - 1 for name in names], left=1, color=colours)
    axes.bar_label(bars, [f"{ratios[name]:.2f}" for name in names], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.5, 24), xlabel="The fastest peer's time over kdsl's", ymargin=0.01)
    axes.set_xticks([0.5, 1, 2, 4, 8, 16], labels=["0.5", "1", "2", "4", "8", "16"])
    axes.minorticks_off()
    figure.savefig(sys.argv[1], metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()

"""The examples, the benchmark's kernels and the manual's code blocks all run."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from agreement import TARGETS
from pages import run_page
from PIL import Image

ROOT = Path(__file__).parent.parent


def test_the_demo_agrees_with_numpy_and_draws(tmp_path, capsys):
    demo = runpy.run_path(str(ROOT / "examples" / "fractal.py"))
    ours, theirs = demo["arguments"](90, 60), demo["arguments"](90, 60)
    demo["render"](*ours)
    demo["render_with_numpy"](*theirs)
    assert np.mean((ours[2] == theirs[2]) & np.isclose(ours[3], theirs[3])) > 0.99
    demo["main"](tmp_path / "picture.png", 90, 60)
    assert Image.open(tmp_path / "picture.png").size == (90, 60)
    assert "simd." in capsys.readouterr().out


def test_each_stage_of_the_scheduled_product_is_right(capsys):
    runpy.run_path(str(ROOT / "examples" / "scheduled_matmul.py"))["main"](275, 1)  # which compares them with NumPy
    assert capsys.readouterr().out.count("%") == 6


@pytest.mark.parametrize("target", TARGETS)
def test_the_benchmark_kernels_are_right(target):
    subprocess.run([sys.executable, ROOT / "benchmarks" / "race.py", "--check", target], check=True)


def test_with_no_gpu_its_command_says_what_to_install():
    command, hidden = [sys.executable, ROOT / "benchmarks" / "gpu.py"], os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, env=hidden, capture_output=True, text=True)
    assert done.returncode == 1 and "pip install 'kdsl[cuda13]'" in done.stderr


def test_a_sample_of_the_benchmarks_assembles_with_no_spills():
    sample = ["layer_norm", "standardise", "examples/fractal"]
    subprocess.run([sys.executable, ROOT / "benchmarks" / "gpu_assemble.py", "--jobs", "1", *sample], check=True)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/language.md",
        "docs/arrays.md",
        "docs/blocks.md",
        "docs/calling-out.md",
        "docs/cutlass.md",
        "docs/inspecting.md",
        "docs/gpu.md",
        "docs/rewrites.md",
        "docs/schedules.md",
    ],
)
def test_the_code_blocks_run(page, tmp_path):
    run_page(page, tmp_path)

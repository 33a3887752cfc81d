"""The stock `xdsl-opt` runs our passes. Each file in `passes/` has a RUN line, and what FileCheck is to find."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from filecheck.matcher import Matcher
from filecheck.options import parse_argv_options
from xdsl.xdsl_opt_main import xDSLOptMain

from kdsl.tools.universe import UNIVERSE

FILES = sorted(Path(__file__).with_name("passes").glob("*.mlir"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_file(path, tmp_path):
    """In this process, which saves a second for each."""
    options = re.fullmatch(r"// RUN: xdsl-opt %s (.*) \| filecheck %s", path.read_text().splitlines()[0])[1]
    output = tmp_path / "output.mlir"
    xDSLOptMain(args=[str(path), *shlex.split(options), "-o", str(output)]).run()
    assert Matcher.from_opts(parse_argv_options(["filecheck", str(path), "--input-file", str(output)])).run() == 0


@pytest.mark.parametrize("name", UNIVERSE.all_passes)
def test_each_pass_runs_alone(name, tmp_path):
    source = Path(__file__).with_name("passes") / "levels.mlir"
    passes = name if name == "kdsl-to-loops" else f"kdsl-to-loops,{name}"
    xDSLOptMain(args=[str(source), "-p", passes, "-o", str(tmp_path / "output.mlir")]).run()
    assert "func.func @total" in (tmp_path / "output.mlir").read_text()


def test_the_installed_program():
    command = [Path(sys.executable).with_name("xdsl-opt"), "-p", "kdsl-to-loops,kdsl-to-scheduled{arch=sm_90}"]
    source = Path(__file__).with_name("passes") / "levels.mlir"
    done = subprocess.run(command, input=source.read_text(), capture_output=True, text=True, check=True)
    assert "launch.grid" in done.stdout

"""Runs Python text in a process of its own, for tests of forks, exits and the environment."""

import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

_SUPPORT = Path(__file__).parent
_THREAD_COUNTS = ("KDSL_NUM_THREADS", "OMP_NUM_THREADS")


def run_python(source, **environment):
    """What it printed. It must exit with status 0 and no complaint."""
    inherited = {name: value for name, value in os.environ.items() if name not in _THREAD_COUNTS}
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "script.py")  # kernels need their source
        script.write_text(textwrap.dedent(source))
        done = subprocess.run(
            [sys.executable, "-W", "ignore::DeprecationWarning", script],
            env={**inherited, "PYTHONPATH": f"{_SUPPORT}{os.pathsep}{_SUPPORT.parent.parent}", **environment},
            capture_output=True,
            text=True,
            timeout=120,
        )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout.strip()

"""Runs the code in a page of the manual."""

import re
import runpy
from pathlib import Path


def code_of(page):
    blocks = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / page).read_text(), re.DOTALL)
    assert blocks
    return "\n".join(blocks)


def run_page(page, folder):
    (folder / "page.py").write_text(code_of(page))
    runpy.run_path(str(folder / "page.py"))

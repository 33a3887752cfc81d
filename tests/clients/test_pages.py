"""The code in the manual's pages about other packages runs."""

import pytest
from pages import run_page


@pytest.mark.parametrize(("page", "package"), [("pytorch", "torch"), ("dlpack", "jax"), ("workers", "distributed")])
def test_the_code_blocks_run(page, package, tmp_path):
    pytest.importorskip(package)
    run_page(f"docs/{page}.md", tmp_path)

"""Calling back once another package is imported."""

import importlib
import importlib.util
import sys

from kdsl.runtime.imports import after_import


def test_the_order_does_not_matter(tmp_path, monkeypatch):
    (tmp_path / "neighbour.py").write_text("VALUE = 5")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    seen = []
    after_import("neighbour", lambda module: seen.append(module.VALUE))
    after_import("absent_neighbour", seen.append)
    assert importlib.util.find_spec("neighbour") and not importlib.util.find_spec("absent_neighbour") and not seen
    module = importlib.import_module("neighbour")
    after_import("neighbour", lambda module: seen.append(-module.VALUE))
    assert seen == [5, -5] and type(module.__loader__).__name__ == "SourceFileLoader"
    del sys.modules["neighbour"]

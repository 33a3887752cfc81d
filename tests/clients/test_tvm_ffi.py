"""Exported libraries, called through apache-tvm-ffi."""

import re
from pathlib import Path

import pytest

from kdsl.interface.abi import Tag

tvm_ffi = pytest.importorskip("tvm_ffi")
INCLUDE = Path(tvm_ffi.__file__).parent / "include"


def test_the_tags_are_those_of_the_real_header():
    numbers = dict(re.findall(r"kTVMFFI(\w+) = (\d+),", (INCLUDE / "tvm/ffi/c_api.h").read_text()))
    names = ["None", "Int", "Bool", "Float", "OpaquePtr", "DLTensorPtr", "Tensor"]
    assert [int(numbers[name]) for name in names] == list(Tag)

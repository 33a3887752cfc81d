"""Runs kernels on the GPU's targets, and shows what the simulator was asked to do."""

from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import pytest
from agreement import TARGETS, assert_agrees

import kdsl
from kdsl.runtime.gpu.simulator.device import SimulatedDevice
from kdsl.runtime.gpu.simulator.kernels import SimulatedKernel

DEVICE_TARGETS = tuple(target for target in TARGETS if target != "cpu")


def on_device(*cases, **options):
    """`like_python`, without the CPU."""

    def make_test(function):
        @pytest.mark.parametrize("target", DEVICE_TARGETS)
        def test(target):
            kernel = kdsl.kernel(function, target=target, **options)
            for case in cases:
                assert_agrees(kernel, case)

        test.function = function
        return test

    return make_test


class Traffic(NamedTuple):
    launches: list  # of (name, blocks, threads, shared bytes)
    fetches: list


@contextmanager
def watched():
    traffic, run, copy = Traffic([], []), SimulatedKernel.run, SimulatedDevice._copy_to_host

    def launch(kernel, parameters, grid, block, shared_bytes, *rest):
        traffic.launches.append((kernel.name, grid[0], block[0], shared_bytes))
        return run(kernel, parameters, grid, block, shared_bytes, *rest)

    def fetch(*arguments):
        traffic.fetches.append(arguments)
        return copy(*arguments)

    with mock.patch.object(SimulatedKernel, "run", launch), mock.patch.object(SimulatedDevice, "_copy_to_host", fetch):
        yield traffic


def traffic_of(function, *arguments):
    """Of a call on the simulator, which must agree with CPython."""
    with watched() as traffic:
        assert_agrees(kdsl.kernel(function, target="sim") if not hasattr(function, "py_func") else function, arguments)
    return traffic


def fast_ptx(function, *arguments):
    text = kdsl.kernel(function).lower(*arguments, target="cuda").ptx()
    return "".join(part for part in text.split(".entry ") if "in_range" in part.partition("(")[0])

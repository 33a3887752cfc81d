"""`library` is CuPy or PyTorch, as a stand-in or on a GPU, behind the few things that the tests do with one."""

from collections import deque
from contextlib import contextmanager

import pytest
from fake_libraries import EXCHANGE_API, CupyArray, TorchTensor


class StandIn:
    def __init__(self, gpu, name):
        self._gpu, self.name, self.has_views = gpu, name, name == "cupy"

    def put(self, values):
        elements = self._gpu.array(values)
        return CupyArray(elements) if self.name == "cupy" else TorchTensor(self._gpu, elements)

    def _streams(self):
        return getattr(self._gpu.thread, f"{self.name}_streams")

    def get(self, array):
        self._gpu.drain(self._streams()[0])
        return array.elements.copy()

    def fill(self, array, value):
        self._gpu.queue(self._streams()[0]).append(lambda: array.elements.fill(value))

    @contextmanager
    def new_stream(self):
        self._streams()[0] = self._gpu.new_stream()
        yield
        self._gpu.drain(self._streams().pop(0))

    def capture(self, function):
        stream = self._streams()[0] = self._gpu.new_stream()
        graph = self._gpu.graphs[stream] = deque()
        try:
            function()
        finally:
            del self._gpu.graphs[stream], self._streams()[0]
        return lambda: self._gpu.queue(self._streams()[0]).extend(graph)


class RealCupy:
    name, has_views = "cupy", True

    def __init__(self, cupy):
        self._cupy, self.put, self.get = cupy, cupy.asarray, cupy.asnumpy

    def fill(self, array, value):
        array.fill(value)

    @contextmanager
    def new_stream(self):
        self._cupy.cuda.Device().synchronize()
        with self._cupy.cuda.Stream(non_blocking=True) as stream:
            yield
        stream.synchronize()

    def capture(self, function):
        with self._cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                function()
            finally:
                graph = stream.end_capture()
        return graph.launch


class RealTorch:
    name, has_views = "torch", True

    def __init__(self, torch):
        self._torch = torch

    def put(self, values):
        return self._torch.from_numpy(values).cuda()

    def get(self, tensor):
        return tensor.cpu().numpy()

    def fill(self, tensor, value):
        tensor.fill_(value)

    @contextmanager
    def new_stream(self):
        self._torch.cuda.current_stream().synchronize()
        with self._torch.cuda.stream(stream := self._torch.cuda.Stream()):
            yield
        stream.synchronize()

    def capture(self, function):
        with self._torch.cuda.graph(graph := self._torch.cuda.CUDAGraph()):
            function()
        return graph.replay


@pytest.fixture
def torch(cupy):
    """The real PyTorch, on a machine with a GPU."""
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch was built without CUDA")
    return torch


@pytest.fixture(params=["stand-in cupy", "stand-in torch", "stand-in old torch", "cupy", "torch"])
def library(request, monkeypatch):
    if not request.param.startswith("stand-in"):
        return {"cupy": RealCupy, "torch": RealTorch}[request.param](request.getfixturevalue(request.param))
    if request.param == "stand-in torch":
        monkeypatch.setattr(TorchTensor, "__dlpack_c_exchange_api__", EXCHANGE_API, raising=False)
    return StandIn(request.getfixturevalue("gpu"), request.param.split()[-1])

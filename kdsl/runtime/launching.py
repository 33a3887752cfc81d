"""Native code that gives one run of a host function its CUDA context, stream and memory."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_int32, c_int64

from kdsl.interface.abi import OUT_OF_MEMORY, RECORD_BYTES, TEMPORARY, Block, DeviceContext
from kdsl.interface.dtypes import NAMES
from kdsl.native.words import Operand, Struct, Word
from kdsl.native.writer import Function
from kdsl.runtime.objects import Object, Tuple

DRIVER_FUNCTIONS = (
    *("cuCtxGetCurrent", "cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2"),
    *("cuStreamIsCapturing", "cuMemAllocFromPoolAsync", "cuMemFreeAsync"),
)
DROP_OWNER = "kdsl_drop_owner"
NOT_CAPTURABLE = 900  # CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
OWNER_ARRAY, OWNER_SHAPE, OWNER_DTYPE = range(3)
"""`Block.owner` is null for the pool's memory, and otherwise a reference to a tuple of these."""
_UNKNOWN_ERROR = 999


class Launch(ctypes.Structure):
    """Python fills one in for a binary on a device. Each run works on a copy, which is its `handle`."""

    _fields_ = (
        ("context", DeviceContext),
        *((name, c_int64) for name in DRIVER_FUNCTIONS),
        ("cuda_context", c_int64),
        ("pool", c_int64),  # or null, where the device has none
        ("workspace_bytes", c_int64),
        # Python objects:
        ("current_stream", c_int64),  # takes `device`; gives an int or an object with `ptr`. If null, `context` has one
        ("device", c_int64),
        ("ptr", c_int64),  # the string
        ("mailbox", c_int64),  # gives the address of this thread's mapped memory; null unless the binary waits
        ("makers", c_int64),  # by index in NAMES, what makes an array of a library from a shape; or null
        ("locate", c_int64),  # gives the address of such an array
        ("out_of_memory", c_int64),  # the class of the library's error
        ("keep_for_graph", c_int64),  # takes a stream under capture, and an owner that is being freed; or null
        ("fail", c_int64),  # takes the name of a driver function and its status, and raises
        # The run's own:
        ("pushed", c_int64),
        ("failed_name", c_int64),
        ("failed_status", c_int64),
        ("workspace", Block),
    )


def open_launch(f: Function, address: Word, template: Word) -> None:
    """Whether the host function can run. Either way, `close_launch` has to follow."""
    f.call("memcpy", address, template, ctypes.sizeof(Launch))
    launch, answer = address.struct(Launch), f.allocate(8)
    context = launch.context.struct(DeviceContext)
    context.allocate, context.free = f.address_of(_allocate), f.address_of(_free)
    f.return_if(_fails(f, launch, "cuCtxGetCurrent", answer), False)
    with f.if_(answer[0] != launch.cuda_context):
        f.return_if(_fails(f, launch, "cuCtxPushCurrent_v2", launch.cuda_context), False)
        launch.pushed = True
    with f.if_(launch.current_stream != 0):
        stream = f.variable(f.call("PyObject_CallOneArg", launch.current_stream, launch.device))
        f.return_if(stream.value == 0, False)
        with f.if_(stream.value.struct(Object).type != f.extern("PyLong_Type")):
            holder, stream.value = stream.value, f.call("PyObject_GetAttr", stream.value, launch.ptr)
            f.call("Py_DecRef", holder)
        context.stream = _take_address(f, stream.value, False)
    with f.if_(launch.mailbox != 0):
        f.return_if(_fails(f, launch, "cuStreamIsCapturing", context.stream, answer), False)
        with f.if_(answer.cell(c_int32).value != 0):
            _note(f, launch, "cuStreamSynchronize", NOT_CAPTURABLE)
            f.return_(False)
        context.record = _take_address(f, f.call("PyObject_CallNoArgs", launch.mailbox), False)
        context.fetched = context.record + RECORD_BYTES
    with f.if_(launch.workspace_bytes != 0):
        workspace = launch.workspace.struct(Block)
        workspace.size = launch.workspace_bytes
        status = f.call(_allocate, address, workspace.address, TEMPORARY, 0, 0)
        with f.if_(status != 0):
            _note(f, launch, "cuMemAllocFromPoolAsync", status)
            f.return_(False)
        context.workspace = workspace.start
    f.return_(True)


def close_launch(f: Function, address: Word) -> None:
    """False, with an exception, if a driver call has failed outside the host function. An earlier exception stays."""
    launch, earlier = address.struct(Launch), f.allocate(24)
    f.call("PyErr_Fetch", earlier, earlier + 8, earlier + 16)
    with f.if_(launch.context.struct(DeviceContext).workspace != 0):
        f.call(_free, address, launch.workspace)
    with f.if_(launch.pushed):
        _fails(f, launch, "cuCtxPopCurrent_v2", f.allocate(8))
    with f.if_(earlier[0] != 0):
        f.call("PyErr_Restore", earlier[0], earlier[1], earlier[2])
    with f.else_(), f.if_(launch.failed_status != 0):
        f.call("PyObject_CallFunction", launch.fail, f.string("sL"), launch.failed_name, launch.failed_status, fixed=2)
    f.return_(launch.failed_status == 0)


def _fails(f: Function, launch: Struct, name: str, *arguments: Operand) -> Word:
    status = f.call(getattr(launch, name), *arguments, returns=c_int32)
    with f.if_(status != 0):
        _note(f, launch, name, status)
    return status != 0


def _note(f: Function, launch: Struct, name: str, status: Operand) -> None:
    with f.if_(launch.failed_status == 0):
        launch.failed_name, launch.failed_status = f.string(name), status


def _take_address(f: Function, number: Word, failure: int) -> Word:
    """From a new reference to an int. If that is null, the function that is being written returns `failure`."""
    f.return_if(number == 0, failure)
    address = f.call("PyLong_AsVoidPtr", number)
    f.call("Py_DecRef", number)
    return address


@contextmanager
def _with_gil(f: Function) -> Iterator[None]:
    state = f.call("PyGILState_Ensure", returns=c_int32)
    yield
    f.call("PyGILState_Release", state)


def _allocate(f: Function, address: Word, block_address: Word, dtype: Word, ndim: Word, shape: Word) -> None:
    """What the pool cannot give, the library may still have in its own."""
    launch, block, size = address.struct(Launch), block_address.struct(Block), f.allocate(8)
    is_result = (dtype != TEMPORARY) & (block.size != 0) & (launch.makers != 0)  # an empty array has no address
    size[0] = block.size.at_least(1)
    with f.if_((launch.pool != 0) & (is_result == 0)):
        arguments = block.address_of("start"), size[0], launch.pool, launch.context.struct(DeviceContext).stream
        status = f.call(launch.cuMemAllocFromPoolAsync, *arguments, returns=c_int32)
        f.return_if((status != OUT_OF_MEMORY) | (launch.makers == 0), status)
    wanted = is_result.choose(dtype, NAMES.index("uint8")), is_result.choose(ndim, 1), is_result.choose(shape, size)
    outcome = f.variable(0)
    with _with_gil(f), f.if_(f.call(_make_owner, address, block_address, *wanted) == 0):
        outcome.value = _UNKNOWN_ERROR  # the exception stays, and is what the call raises
        with f.if_(f.call("PyErr_ExceptionMatches", launch.out_of_memory, returns=c_int32)):
            f.call("PyErr_Clear")
            outcome.value = OUT_OF_MEMORY
        f.call("Py_DecRef", block.owner)
    f.return_(outcome.value)


def _make_owner(f: Function, address: Word, block_address: Word, dtype: Word, ndim: Word, extents: Word) -> None:
    """False with an exception, and then `Block.owner` is null or half made."""
    launch, block = address.struct(Launch), block_address.struct(Block)

    def put(holder: Word, index: Operand, item: Word) -> Word:
        f.return_if(item == 0, False)
        holder.struct(Tuple).items[index] = item
        return item

    owner = block.owner = f.call("PyTuple_New", 3)
    f.return_if(owner == 0, False)
    shape = put(owner, OWNER_SHAPE, f.call("PyTuple_New", ndim))
    with f.range(ndim) as axis:
        put(shape, axis, f.call("PyLong_FromLongLong", extents[axis]))
    maker = f.call("PyObject_GetItem", launch.makers, put(owner, OWNER_DTYPE, f.call("PyLong_FromLongLong", dtype)))
    f.return_if(maker == 0, False)
    array = f.call("PyObject_CallOneArg", maker, shape)
    f.call("Py_DecRef", maker)
    block.start = _take_address(f, f.call("PyObject_CallOneArg", launch.locate, put(owner, OWNER_ARRAY, array)), False)
    f.return_(True)


def _free(f: Function, address: Word, block_address: Word) -> None:
    launch, block, capture = address.struct(Launch), block_address.struct(Block), f.allocate(4)
    stream = launch.context.struct(DeviceContext).stream
    with f.if_(block.owner == 0):
        _fails(f, launch, "cuMemFreeAsync", block.start, stream)
        f.return_()
    with f.if_((launch.keep_for_graph != 0) & (block.returned == 0)):
        known = _fails(f, launch, "cuStreamIsCapturing", stream, capture) == 0
        with f.if_(known), f.if_(capture.cell(c_int32).value), _with_gil(f), f.if_(f.call("PyErr_Occurred") == 0):
            arguments = launch.keep_for_graph, f.string("LO"), stream, block.owner
            answer = f.call("PyObject_CallFunction", *arguments, fixed=2)
            f.call("Py_DecRef", answer)
            with f.if_(answer == 0):
                f.call("PyErr_Clear")
                _note(f, launch, "cuGraphRetainUserObject", _UNKNOWN_ERROR)
    f.call(drop_owner, address, block_address)


def drop_owner(f: Function, handle: Word, block_address: Word) -> None:
    """A `DeviceContext.free` for blocks that all have an owner."""
    with _with_gil(f):
        f.call("Py_DecRef", block_address.struct(Block).owner)

"""The functions behind `kd.alloc` and `kd.free`, which a module that allocates carries with it.

The packed function, and each run of a task, keeps a list of its live `Block`s and empties it on the way out. So no
failure has anything to clean up. `blocks` is the address of the list's head, and `handle` is null on the CPU.
"""

import ctypes
from collections.abc import Sequence
from ctypes import c_int32

from llvmlite import ir

from kdsl.codegen.values import I1, I64, Native
from kdsl.interface.abi import BLOCK_ALIGNMENT, OUT_OF_MEMORY, Block, DeviceContext
from kdsl.interface.signature import MAX_EXTENT
from kdsl.native.words import Word
from kdsl.native.writer import Body, Function, internal_function

_HEADER_BYTES = ctypes.sizeof(Block) + 8  # the word before the data is for whoever takes the block over
_HUGE_BYTES = 4 << 20  # NumPy's threshold
_PAGE_BYTES = 1 << 16  # the largest that Linux is built with
_MADV_HUGEPAGE = 14
_MOST_BYTES = 1 << 62


def call_words(b: Native, body: Body, *arguments: Native) -> Native:
    words = [b.ptrtoint(value, I64) if isinstance(value.type, ir.PointerType) else value for value in arguments]
    return b.call(internal_function(b.module, body), words)


def is_addressable(b: Native, shape: Sequence[Native], itemsize: int) -> Native:
    """Whether the size and the strides can be computed, even those of an empty array."""
    holds, size = I1(1), I64(itemsize)
    for extent in shape:
        product = b.umul_with_overflow(size, b.select(b.icmp_unsigned("==", extent, I64(0)), I64(1), extent))
        size, wrapped = b.extract_value(product, 0), b.extract_value(product, 1)
        holds = b.and_(holds, b.and_(b.icmp_unsigned("<=", extent, I64(MAX_EXTENT)), b.not_(wrapped)))
    return b.and_(holds, b.icmp_unsigned("<=", size, I64(_MOST_BYTES)))


def allocate_on_host(f: Function, blocks: Word, size: Word) -> None:
    """0 or OUT_OF_MEMORY. The new block heads the list.

    Not `aligned_alloc`, for which glibc has no quick path, and which maps fresh pages where `malloc` reuses old ones.
    """
    block = f.call("malloc", size + (_HEADER_BYTES + BLOCK_ALIGNMENT)).struct(Block)
    f.return_if(block.address == 0, OUT_OF_MEMORY)
    block.start = (block.address + (_HEADER_BYTES + BLOCK_ALIGNMENT - 1)) & -BLOCK_ALIGNMENT
    block.next, block.size, block.returned, blocks[0] = blocks[0], size, False, block.address
    with f.if_(size >= _HUGE_BYTES):
        first_page = (block.start + (_PAGE_BYTES - 1)) & -_PAGE_BYTES
        f.call("madvise", first_page, block.start + size - first_page, _MADV_HUGEPAGE)


def allocate_on_device(
    f: Function, blocks: Word, size: Word, handle: Word, dtype: Word, ndim: Word, shape: Word
) -> None:
    """The status of `DeviceContext.allocate`. The new block heads the list."""
    block = f.call("malloc", ctypes.sizeof(Block)).struct(Block)
    f.return_if(block.address == 0, OUT_OF_MEMORY)
    block.next, block.size, block.owner, block.returned = blocks[0], size, 0, False
    status = f.call(handle.struct(DeviceContext).allocate, handle, block.address, dtype, ndim, shape, returns=c_int32)
    with f.if_(status != 0):
        f.call("free", block.address)
        f.return_(status)
    blocks[0] = block.address


def find(f: Function, blocks: Word, address: Word) -> None:
    """The block in which the address lies, or null."""
    current = f.variable(blocks[0])
    with f.while_(lambda: current.value != 0):
        block = current.value.struct(Block)
        f.return_if((address >= block.start) & (address < block.start + block.size.at_least(1)), block.address)
        current.value = block.next


def hand_over(f: Function, blocks: Word, address: Word) -> None:
    """As `find`, and the block will outlast the list."""
    block = f.call(find, blocks, address).struct(Block)
    with f.if_(block.address != 0):
        block.returned = True
    f.return_(block.address)


def release(f: Function, blocks: Word, block_address: Word, handle: Word) -> None:
    """Does nothing for a null block."""
    f.return_if(block_address == 0)
    block, link = block_address.struct(Block), f.variable(blocks)
    with f.while_(lambda: link.value[0] != block_address):
        link.value = link.value[0].struct(Block).address_of("next")
    link.value[0] = block.next
    f.return_if(block.returned)
    with f.if_(handle != 0):
        f.call(handle.struct(DeviceContext).free, handle, block_address)
    f.call("free", block_address)


def release_all(f: Function, blocks: Word, handle: Word) -> None:
    with f.while_(lambda: blocks[0] != 0):
        f.call(release, blocks, blocks[0], handle)

"""The instructions that feed and run the tensor cores, with the PTX ISA's layouts of fragments."""

import ctypes
from ctypes import c_int8, c_uint8, c_uint16

from llvmlite import ir

from kdsl.interface.simulation import Touch
from kdsl.native.words import Word
from kdsl.native.writer import Function
from kdsl.runtime.gpu.simulator.native.accesses import touch
from kdsl.runtime.gpu.simulator.native.collectives import meet, require_whole_warp
from kdsl.runtime.gpu.simulator.native.fibers import allocate
from kdsl.runtime.gpu.simulator.native.state import FULL_MASK, WARP_SIZE, current, operand, set_result, thread, words

PRODUCTS = (
    *(f"m16n8k16.row.col.{types}" for types in ("f32.f32", "bf16")),
    *(f"m16n8k32.row.col.{types}" for types in ("s8", "s8.u8", "u8.s8", "u8")),
)
MATRIX_LOADS = tuple(f"x{count}{transposed}" for count in (1, 2, 4) for transposed in ("", ".trans"))
_FIRST_B, _FIRST_C = 4, 6  # among the operands of `mma`


def multiply(f: Function, frame: Word, variant: Word) -> None:
    f.call(meet, frame, variant, FULL_MASK, f.address_of(_multiply))


def _multiply(f: Function, first: Word, lanes: Word, variant: Word) -> None:
    f.return_if(f.call(require_whole_warp, lanes) == 0)
    b, is_float = f.builder, variant < 2
    with f.range(WARP_SIZE) as lane, f.range(4) as position:
        own = thread(f, first + lane).frame
        column, addend = lane % 4 * 2 + position % 2, operand(own, position + _FIRST_C)
        total = f.variable(is_float.choose(addend.float_to_double(), addend))
        # Four neighbouring lanes hold a row of A or a column of B, in two registers each.
        with f.range(4) as quarter, f.range(2) as half:
            left = thread(f, first + lane - lane % 4 + quarter).frame + (position // 2 + half * 2) * 8
            right = thread(f, first + column * 4 + quarter).frame + (half + _FIRST_B) * 8
            with f.if_(is_float):
                for at in (0, 2):
                    product = b.fmul(*(_half_value(side + at, variant == 1) for side in (left, right)))
                    total.value = Word(b, b.bitcast(b.fadd(total.value.as_double(), product), ir.IntType(64)))
            with f.else_():
                for at in range(4):
                    total.value += _byte_value(left + at, variant >= 4) * _byte_value(right + at, variant & 1)
        set_result(own, position, is_float.choose(total.value.double_to_float(), total.value))


def _half_value(address: Word, is_bfloat: Word) -> ir.Value:
    b, bits = address.builder, address.cell(c_uint16).value
    half = b.fpext(b.bitcast(b.trunc(bits.ir, ir.IntType(16)), ir.HalfType()), ir.FloatType())
    return b.select(is_bfloat.truth(), (bits << 16).float_to_double().as_double(), b.fpext(half, ir.DoubleType()))


def _byte_value(address: Word, is_unsigned: Word) -> Word:
    return is_unsigned.choose(address.cell(c_uint8).value, address.cell(c_int8).value)


def load_matrices(f: Function, frame: Word, variant: Word) -> None:
    with f.if_(current(f).number % WARP_SIZE < _matrix_count(variant) * 8):
        f.call(touch, Touch.READ, frame[0], 16, 16, 0)
    f.call(meet, frame, variant, FULL_MASK, f.address_of(_deal_matrices))


def _matrix_count(variant: Word) -> Word:
    return (variant < 4).choose(variant // 2 + 1, 4)


def _deal_matrices(f: Function, first: Word, lanes: Word, variant: Word) -> None:
    f.return_if(f.call(require_whole_warp, lanes) == 0)
    with f.range(WARP_SIZE) as lane, f.range(_matrix_count(variant)) as matrix:

        def element(pair: int) -> Word:
            major, minor = lane // 4, lane % 4 * 2 + pair
            row, column = (variant & 1).choose(minor, major), (variant & 1).choose(major, minor)
            return (thread(f, first + matrix * 8 + row).frame[0] + column * 2).cell(c_uint16).value

        set_result(thread(f, first + lane).frame, matrix, element(0) | (element(1) << 16))


class _Copy(ctypes.Structure):
    _fields_ = (*words("target", "size", "group", "site"), ("data", ctypes.c_int64 * 2))


def copy_async(f: Function, frame: Word, size: Word) -> None:
    """`size` is negative if a third operand says how many of the bytes come from the source."""
    own, step = current(f), ctypes.sizeof(_Copy)
    written, read = (size < 0).choose(size * -1, size), (size < 0).choose(operand(frame, 2), size)
    with f.if_(own.copy_count == own.copy_room):
        f.call(_make_room, own.copy_count * 2 + 8)
    copy = own.copies.struct(_Copy, own.copy_count)
    own.copy_count += 1
    f.call("memset", copy.address, 0, step)
    copy.target, copy.size, copy.group, copy.site = frame[0], written, own.group, own.site
    with f.if_(read != 0):
        f.call(touch, Touch.READ, frame[1], read, written, 0)
        f.call("memcpy", copy.data, frame[1], read.at_most(written))
    f.call(touch, Touch.COPY, copy.target, written, written, 0)


def _make_room(f: Function, count: Word) -> None:
    own, step = current(f), ctypes.sizeof(_Copy)
    copies = f.call(allocate, count * step)
    f.call("memcpy", copies, own.copies, own.copy_count * step)
    own.copies, own.copy_room = copies, count


def commit_copies(f: Function, _frame: Word, _variant: Word) -> None:
    current(f).group += 1


def await_copies(f: Function, frame: Word, everything: Word) -> None:
    """Only now do the copies land, apart from those in as many of the latest groups as the operand says."""
    own, kept = current(f), f.variable(0)
    own.group += everything
    first_pending, site = own.group - everything.choose(0, operand(frame, 0)), own.site
    with f.range(own.copy_count) as position:
        copy = own.copies.struct(_Copy, position)
        with f.if_(copy.group < first_pending):
            own.site = copy.site
            f.call(touch, Touch.LANDING, copy.target, copy.size, copy.size, 0)
            f.call("memcpy", copy.target, copy.data, copy.size)
        with f.else_():
            f.call("memmove", own.copies.struct(_Copy, kept.value).address, copy.address, ctypes.sizeof(_Copy))
            kept.value += 1
    own.copy_count, own.site = kept.value, site

"""`wgmma`. A product reads its tiles when it begins, and again as late as it may: only then do the sums change."""

from ctypes import c_uint32

from llvmlite import ir

from kdsl.interface.simulation import GROUP_TYPES, Touch
from kdsl.native.words import Word
from kdsl.native.writer import Function
from kdsl.runtime.gpu.simulator.native.accesses import touch
from kdsl.runtime.gpu.simulator.native.state import MOST_PRODUCTS, WARP_SIZE, Matrix, Product, current
from kdsl.runtime.gpu.simulator.native.tiles import byte_value, half_value

_LINE, _PANEL_LINES, _CHUNK = 128, 64, 16
_PATTERN = 8 * _LINE  # after which the swizzle repeats


def begin_product(f: Function, site: Word, sums: Word, columns: Word, left: Word, right: Word, types: Word) -> None:
    own = current(f)
    f.call(await_products, sums, columns, MOST_PRODUCTS - 1)
    product = own.products.struct(Product, own.products_begun % MOST_PRODUCTS)
    own.products_begun += 1
    own.site = product.site = site
    for shift, matrix, start in ((0, product.left, left), (4, product.right, right)):
        fields = matrix.struct(Matrix)
        fields.start, fields.type, fields.transposed = start, (types >> shift) & 3, (types >> shift) & 4
        f.call(touch, Touch.READ, start, _CHUNK, _PATTERN, 0)
    f.call(_read, product.address, columns)


def await_products(f: Function, sums: Word, columns: Word, pending: Word) -> None:
    own = current(f)
    with f.while_(lambda: own.products_begun - own.products_done > pending):
        product = own.products.struct(Product, own.products_done % MOST_PRODUCTS)
        own.products_done += 1
        own.site = product.site
        f.call(_read, product.address, columns)
        with f.range(columns // 2) as position:
            f.call(_add, product.address, (sums + position * 4), position)


def _read(f: Function, address: Word, columns: Word) -> None:
    """Each warp reads all of both matrices."""
    product, lane = address.struct(Product), current(f).number % WARP_SIZE
    for matrix, lines in ((product.left, _PANEL_LINES), (product.right, columns)):
        with f.range(lines * (_LINE // _CHUNK) // WARP_SIZE) as turn:
            f.call(
                touch, Touch.READ, matrix.struct(Matrix).start + (turn * WARP_SIZE + lane) * _CHUNK, _CHUNK, _CHUNK, 0
            )


def _add(f: Function, address: Word, sum_address: Word, position: Word) -> None:
    product, number, b, cell = address.struct(Product), current(f).number, f.builder, sum_address.cell(c_uint32)
    row = number // WARP_SIZE % 4 * 16 + number % WARP_SIZE // 4 + position % 4 // 2 * 8
    column = position // 4 * 8 + number % 4 * 2 + position % 2
    sides = (product.left.struct(Matrix), row), (product.right.struct(Matrix), column)

    def elements(offset: Word) -> list[tuple[Word, Word]]:
        found = []
        for matrix, outer in sides:
            across = (outer - outer % _PANEL_LINES + offset // 2) * _LINE + outer % _PANEL_LINES * 2
            plain = matrix.transposed.choose(across, outer * _LINE + offset)
            swizzled = Word(b, b.xor(plain.ir, (plain % _PATTERN // _LINE * _CHUNK).ir))
            found.append((matrix.start + swizzled, matrix.type))
        return found

    with f.if_(sides[0][0].type < GROUP_TYPES.index("s8")):
        total = f.variable(cell.value.float_to_double())
        with f.range(_LINE // 2) as depth:
            term = b.fmul(*(half_value(at, type == GROUP_TYPES.index("bf16")) for at, type in elements(depth * 2)))
            total.value = Word(b, b.bitcast(b.fadd(total.value.as_double(), term), ir.IntType(64)))
        cell.value = total.value.double_to_float()
    with f.else_(), f.range(_LINE) as depth:
        left, right = (byte_value(at, type == GROUP_TYPES.index("u8")) for at, type in elements(depth))
        cell.value += left * right

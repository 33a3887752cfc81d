"""The shortcuts must not change what xDSL does, so one script runs with them and without."""

import subprocess
import sys

SCRIPT = '''
from typing import Protocol
from xdsl.builder import ImplicitBuilder
from xdsl.context import Context
from xdsl.dialects import arith, builtin, cf, func, scf
from xdsl.ir import Block, Operation, OpResult
from xdsl.parser import Parser

context = Context()
for dialect in (arith.Arith, builtin.Builtin, cf.Cf, func.Func, scf.Scf):
    context.load_dialect(dialect)
module = Parser(context, """
func.func @f(%c: i1, %x: i64) -> i64 {
  %y = scf.if %c -> (i64) { %a = arith.addi %x, %x : i64 scf.yield %a : i64 } else { scf.yield %x : i64 }
  cf.br ^next(%y : i64)
^next(%z: i64):
  %w = arith.muli %z, %y : i64
  func.return %w : i64
}""").parse_module().clone()
module.verify()
for reverse in (False, True):
    for region_first in (False, True):
        print([op.name for op in module.walk(reverse=reverse, region_first=region_first)])
product = next(op for op in module.walk() if isinstance(op, arith.SubiOp | arith.MuliOp))
print(product.operands[1:].types, product.results[:1].types, product.lhs is product.operands[-2])
print(arith.AddiOp.create(operands=product.operands, result_types=[builtin.i64]).properties)
product.set_operands([product.rhs, product.rhs])
print([(use.operation.name, use.index) for use in product.rhs.uses], module)
print(product == product, product == module, product != module, len({builtin.i64, builtin.IntegerType(64)}))
with ImplicitBuilder(block := Block()):
    arith.AddiOp(product, product)
print(len(block.ops))
for refused in (
    lambda: Block().add_op(product),
    lambda: module.body.block.add_op(module),
    lambda: setattr(product.result, "name_hint", "1"),
):
    try:
        refused()
    except ValueError as error:
        print(error)


class Marked(Protocol): ...


class Own(Operation, Marked):
    name = "test.own"


print(isinstance(Own(), Operation), isinstance(Own(), OpResult), isinstance(product, Own))
'''


def test_xdsl_behaves_as_without_them():
    plain, quick = (
        subprocess.check_output([sys.executable, "-c", start + SCRIPT], text=True)
        for start in ("", "import kdsl.dialects\n")
    )
    assert quick == plain
    assert plain.endswith("True False False\n")

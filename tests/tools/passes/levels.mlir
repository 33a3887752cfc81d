// RUN: xdsl-opt %s -p kdsl-to-loops,kdsl-to-scheduled{arch=x86-64-v3},kdsl-to-split | filecheck %s

func.func @total(%x: !kd.array<f32, 1>) -> f32
    attributes {kd.names = ["x"], kd.dtypes = ["float32"], kd.result_dtypes = ["float32"]} {
  %zero = arith.constant 0.0 : f32
  %n = kd.dim %x, 0
  %sum = array.reduce (%i) in (%n) from (%zero) : f32 {
    %v = kd.load %x[%i] : f32
    kd.yield %v : f32
  } by (%a: f32, %b: f32) {
    %c = arith.addf %a, %b : f32
    kd.yield %c : f32
  }
  func.return %sum : f32
}

// CHECK-NOT:   array.reduce
// CHECK-LABEL: func.func @total.packed(
// CHECK:         packed.array
// CHECK-LABEL: func.func @total(
// CHECK:         func.call @total.in_range(
// CHECK:         func.call @total.general(
// CHECK-LABEL: func.func @total.in_range(%x: !kd.array<f32, 1, unit 0>)
// CHECK:         launch.run_tasks @total.in_range.task0(
// CHECK-LABEL: func.func @total.in_range.task0(
// CHECK:         simd.load %x[%i] steps [1]
// CHECK-NEXT:    arith.addf {{.*}} : vector<32xf32>

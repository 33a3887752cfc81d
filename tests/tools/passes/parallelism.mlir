// RUN: xdsl-opt %s -p kdsl-settle-parallelism | filecheck %s

func.func @skewed(%a: !kd.array<f64, 2>) attributes {kd.disjoint} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %n = kd.dim %a, 0
  %m = kd.dim %a, 1
  scf.for %i = %c1 to %n step %c1 : i64 {
    %above = arith.subi %i, %c1 : i64
    scf.for %j = %c0 to %m step %c1 : i64 {
      %v = kd.load %a[%above, %j] : f64
      kd.store %v, %a[%i, %j]
    }
  }
  func.return
}

// CHECK-LABEL: @skewed
// CHECK:         scf.for %i
// CHECK:           kd.parallel %j

func.func @histogram(%keys: !kd.array<i64, 1>, %bins: !kd.array<i64, 1>) attributes {kd.disjoint} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %n = kd.dim %keys, 0
  kd.parallel %i = %c0 to %n step %c1 {
    %k = kd.load %keys[%i] : i64
    %old = kd.load %bins[%k] : i64
    %new = arith.addi %old, %c1 : i64
    kd.store %new, %bins[%k]
  }
  func.return
}

// CHECK-LABEL: @histogram
// CHECK:         kd.parallel %i
// CHECK-NEXT:      %k = kd.load %keys[%i]
// CHECK-NEXT:      kd.update addi %c1, %bins[%k]
// CHECK-NEXT:    }

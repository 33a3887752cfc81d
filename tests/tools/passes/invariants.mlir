// RUN: xdsl-opt %s -p kdsl-hoist-invariants | filecheck %s

func.func @accumulate(%x: !kd.array<f64, 1>, %out: !kd.array<f64, 0>) attributes {kd.disjoint} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %n = kd.dim %x, 0
  scf.for %k = %c0 to %n step %c1 : i64 {
    %old = kd.load %out[] : f64
    %v = kd.load %x[%k] : f64
    %new = arith.addf %old, %v : f64
    kd.store %new, %out[]
  }
  func.return
}

// CHECK:      %[[FIRST:.*]] = kd.load %out[] : f64
// CHECK:      %[[LAST:.*]] = scf.for %k = {{.*}} iter_args(%[[SUM:.*]] = %[[FIRST]])
// CHECK-NEXT:   %v = kd.load %x[%k]
// CHECK-NEXT:   %new = arith.addf %[[SUM]], %v
// CHECK-NEXT:   scf.yield %new
// CHECK-NEXT: }
// CHECK-NEXT: kd.store %[[LAST]], %out[]

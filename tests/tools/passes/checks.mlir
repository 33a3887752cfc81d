// RUN: xdsl-opt %s -p kdsl-remove-checks | filecheck %s

func.func @gather(%x: !kd.array<f64, 1>, %at: !kd.array<i64, 1>) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %n = kd.dim %at, 0
  %m = kd.dim %x, 0
  %zero = arith.constant 0.0 : f64
  scf.for %i = %c0 to %n step %c1 : i64 {
    %proved = kd.index %i in %n axis 0
    %k = kd.load %at[%proved] : i64
    %checked = kd.index %k in %m axis 0
    kd.store %zero, %x[%checked]
  }
  func.return
}

// CHECK:      scf.for %i
// CHECK-NEXT:   %k = kd.load %at[%i] : i64
// CHECK-NEXT:   %checked = kd.index %k in %m axis 0

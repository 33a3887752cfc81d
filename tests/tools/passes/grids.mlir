// RUN: xdsl-opt %s -p kdsl-map-to-grids{arch=sm_80},kdsl-outline-launches | filecheck %s

func.func @negate(%x: !kd.array<f32, 1, unit 0>) attributes {kd.disjoint} {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %n = kd.dim %x, 0
  kd.parallel %i = %c0 to %n step %c1 {
    %v = kd.load %x[%i] : f32
    %w = arith.negf %v : f32
    kd.store %w, %x[%i]
  }
  func.return
}

// CHECK-LABEL: func.func @negate
// CHECK-NOT:     kd.load
// CHECK:         gpu.launch_func
// CHECK-LABEL: gpu.module
// CHECK:         gpu.thread_id
// CHECK:         device.load %x[{{.*}}] : vector<4xf32>
// CHECK:         arith.negf

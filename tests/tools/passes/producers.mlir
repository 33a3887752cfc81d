// RUN: xdsl-opt %s -p kdsl-inline-producers --split-input-file | filecheck %s

func.func @used_once(%x: !kd.array<f32, 1>, %out: !kd.array<f32, 1>) attributes {kd.disjoint} {
  %n = kd.dim %x, 0
  %t = array.compute (%i) in (%n) : !kd.array<f32, 1> {
    %v = kd.load %x[%i] : f32
    %e = math.exp %v : f32
    kd.yield %e : f32
  }
  array.each (%j) in (%n) {
    %w = kd.load %t[%j] : f32
    kd.store %w, %out[%j]
    kd.yield
  }
  func.return
}

// CHECK-LABEL: @used_once
// CHECK-NOT:     array.compute
// CHECK:         array.each (%j) in (%n) {
// CHECK-NEXT:      %v = kd.load %x[%j] : f32
// CHECK-NEXT:      %e = math.exp %v : f32
// CHECK-NEXT:      kd.store %e, %out[%j]

// -----

func.func @may_overlap(%x: !kd.array<f32, 1>, %out: !kd.array<f32, 1>) {
  %n = kd.dim %x, 0
  %t = array.compute (%i) in (%n) : !kd.array<f32, 1> {
    %v = kd.load %x[%i] : f32
    kd.yield %v : f32
  }
  array.each (%j) in (%n) {
    %w = kd.load %t[%j] : f32
    kd.store %w, %out[%j]
    kd.yield
  }
  func.return
}

// CHECK-LABEL: @may_overlap
// CHECK:         %t = array.compute
// CHECK:         %w = kd.load %t[%j]

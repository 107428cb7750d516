// RUN: tilewright opt %s -p gpu-chain-tokens | filecheck %s

// CHECK-LABEL: @hazards
func.func @hazards(%a: memref<4xf32>, %b: memref<4xf32>, %c: memref<4xf32>, %v: f32) {
  // CHECK-NEXT: [[S:%.*]] = gpu.wait async{{$}}
  // CHECK-NEXT: [[A:%.*]] = gpu.memset async [[[S]]] %a
  gpu.memset %a, %v : memref<4xf32>, f32
  // Two readers wait for the writer, and not for each other.
  // CHECK-NEXT: [[B:%.*]] = gpu.memcpy async [[[A]]] %b, %a
  // CHECK-NEXT: [[C:%.*]] = gpu.memcpy async [[[A]]] %c, %a
  gpu.memcpy %b, %a : memref<4xf32>, memref<4xf32>
  gpu.memcpy %c, %a : memref<4xf32>, memref<4xf32>
  // The next writer waits for both, through a view too.
  // CHECK-NEXT: memref.cast
  // CHECK-NEXT: [[J:%.*]] = gpu.wait async [[[A]], [[B]], [[C]]]
  // CHECK-NEXT: [[D:%.*]] = gpu.memset async [[[J]]] %view
  // CHECK-NEXT: gpu.wait [[[D]]]
  %view = memref.cast %a : memref<4xf32> to memref<?xf32>
  gpu.memset %view, %v : memref<?xf32>, f32
  return
}

// CHECK-LABEL: @chosen_at_run_time
// CHECK:      [[A:%.*]] = gpu.memset async {{.*}} %a
// CHECK-NEXT: gpu.wait [[[A]]]
// CHECK:      [[E:%.*]] = gpu.memset async {{.*}} %either
// CHECK-NEXT: gpu.wait [[[E]]]
// CHECK:      gpu.memset async {{.*}} %b
func.func @chosen_at_run_time(%a: memref<4xf32>, %b: memref<4xf32>, %first: i1, %v: f32) {
  %either = arith.select %first, %a, %b : memref<4xf32>
  gpu.memset %a, %v : memref<4xf32>, f32
  gpu.memset %either, %v : memref<4xf32>, f32
  gpu.memset %b, %v : memref<4xf32>, f32
  return
}

// CHECK-LABEL: @host_read
// CHECK:      [[A:%.*]] = gpu.memset async
// CHECK-NEXT: gpu.wait [[[A]]]
// CHECK-NEXT: memref.load
func.func @host_read(%a: memref<4xf32>, %i: index, %v: f32) -> f32 {
  gpu.memset %a, %v : memref<4xf32>, f32
  %r = memref.load %a[%i] : memref<4xf32>
  return %r : f32
}

// RUN: tilewright opt %s -p canonicalize | filecheck %s

// CHECK-LABEL: @casts
// CHECK-NEXT: %t = gpu.memset async [%dep] %a, %v : memref<10xf32>, f32
// CHECK-NEXT: gpu.memcpy %a, %b : memref<10xf32>, memref<10xf32>
// CHECK-NEXT: return
func.func @casts(%a: memref<10xf32>, %b: memref<10xf32>, %v: f32, %dep: !gpu.async.token) {
  %x = memref.cast %a : memref<10xf32> to memref<?xf32>
  %y = memref.cast %b : memref<10xf32> to memref<?xf32>
  %t = gpu.memset async [%dep] %x, %v : memref<?xf32>, f32
  gpu.memcpy %x, %y : memref<?xf32>, memref<?xf32>
  return
}

// CHECK-LABEL: @unranked_stays
// CHECK-NEXT: %x = memref.cast %a : memref<*xf32> to memref<?xf32>
// CHECK-NEXT: gpu.memset %x
func.func @unranked_stays(%a: memref<*xf32>, %v: f32) {
  %x = memref.cast %a : memref<*xf32> to memref<?xf32>
  gpu.memset %x, %v : memref<?xf32>, f32
  return
}

// CHECK-LABEL: @waits
// CHECK-NEXT: gpu.wait [%dep]{{$}}
// CHECK-NEXT: return
func.func @waits(%dep: !gpu.async.token) {
  %fresh = gpu.wait async
  %same = gpu.wait async [%dep, %fresh]
  %unused = gpu.wait async [%dep, %same]
  gpu.wait [%fresh]
  gpu.wait [%same]
  return
}

// CHECK-LABEL: @dead_code
// CHECK-NEXT: gpu.launch_func
// CHECK-NEXT: return
func.func @dead_code(%n: index) {
  %size = arith.addi %n, %n : index
  %m = gpu.alloc (%size) : memref<?xf32>
  gpu.launch_func @k::@f blocks in (%n, %n, %n) threads in (%n, %n, %n)
  return
}

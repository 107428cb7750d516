// RUN: tilewright opt %s -p gpu-plan-arena | filecheck %s

// A freed slot is reused, and buffers that live together are apart.
// CHECK:      [[ARENA:%.*]] = gpu.alloc () : memref<512xui8>
// CHECK-NEXT: %a = hal.slot([[ARENA]]) {offset = 0 : i64, count = 60
// CHECK-NEXT: %b = hal.slot([[ARENA]]) {offset = 256 : i64, count = 60
// CHECK-NEXT: gpu.memcpy %b, %a
// CHECK-NEXT: %c = hal.slot([[ARENA]]) {offset = 0 : i64, count = 60
// CHECK-NEXT: gpu.memcpy %c, %b
// CHECK-NEXT: gpu.dealloc [[ARENA]]
hal.program() {interface = {inputs = [], outputs = []}, types = []} ({
  %a = gpu.alloc () : memref<60xf32>
  %b = gpu.alloc () : memref<60xf32>
  gpu.memcpy %b, %a : memref<60xf32>, memref<60xf32>
  gpu.dealloc %a : memref<60xf32>
  %c = gpu.alloc () : memref<60xf32>
  gpu.memcpy %c, %b : memref<60xf32>, memref<60xf32>
  gpu.dealloc %b : memref<60xf32>
  gpu.dealloc %c : memref<60xf32>
})

// RUN: tilewright opt %s -p gpu-chain-tokens,gpu-to-hal --split-input-file --verify-diagnostics | filecheck %s

// CHECK-LABEL: @barriers
// CHECK:      hal.command_buffer
// CHECK-NEXT: hal.fill(%a) {data = "0000803f"}
// CHECK-NEXT: hal.fill(%b)
// CHECK-NEXT: hal.barrier
// CHECK-NEXT: hal.copy(%c, %a)
// CHECK-NEXT: hal.dispatch(%a, %b) {kernel = "f", dims = [], workgroups = 1
// CHECK-NEXT: hal.barrier
// CHECK-NEXT: hal.fill(%a)
// CHECK-NEXT: })
func.func @barriers(%a: memref<4xf32>, %b: memref<4xf32>, %c: memref<4xf32>) {
  %v = arith.constant 1.0 : f32
  %n = arith.constant 1 : index
  gpu.memset %a, %v : memref<4xf32>, f32
  gpu.memset %b, %v : memref<4xf32>, f32
  gpu.memcpy %c, %a : memref<4xf32>, memref<4xf32>
  gpu.launch_func @k::@f blocks in (%n, %n, %n) threads in (%n, %n, %n)
      args(%a : memref<4xf32>, %b : memref<4xf32>) {inputs = 1}
  gpu.memset %a, %v : memref<4xf32>, f32
  return
}

// -----

// CHECK-LABEL: @token_from_outside
// CHECK-NEXT: gpu.wait [%dep]
// CHECK-NEXT: hal.command_buffer
func.func @token_from_outside(%a: memref<4xf32>, %b: memref<4xf32>, %dep: !gpu.async.token) {
  %t = gpu.memcpy async [%dep] %a, %b : memref<4xf32>, memref<4xf32>
  return
}

// -----

func.func @unknown_value(%a: memref<4xf32>, %v: f32, %dep: !gpu.async.token) {
  // expected-error @+1 {{the value of a fill must be a constant}}
  %t = gpu.memset async [%dep] %a, %v : memref<4xf32>, f32
  return
}

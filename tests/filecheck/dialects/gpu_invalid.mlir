// RUN: tilewright opt %s --split-input-file --verify-diagnostics

func.func @f(%dst: memref<?xf32>, %v: i32) {
  // expected-error @+1 {{'gpu.memset' op failed to verify that all of {dst, value} have same element type}}
  gpu.memset %dst, %v : memref<?xf32>, i32
  return
}

// -----

func.func @f(%v: f32) {
  // expected-error @+1 {{operand must be a memref}}
  gpu.memset %v, %v : f32, f32
  return
}

// -----

func.func @f(%m: memref<4xf32>) {
  // expected-error @+1 {{expects 2 operands}}
  "gpu.memset"(%m) : (memref<4xf32>) -> ()
  return
}

// -----

func.func @f(%a: memref<4xf32>, %b: memref<4xi32>) {
  // expected-error @+1 {{arguments have incompatible element type}}
  gpu.memcpy %a, %b : memref<4xf32>, memref<4xi32>
  return
}

// -----

func.func @f(%a: memref<7xf32>, %b: memref<9xf32>) {
  // expected-error @+1 {{arguments have incompatible shape}}
  gpu.memcpy %a, %b : memref<7xf32>, memref<9xf32>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{dimension operand count does not equal memref dynamic dimension count}}
  %m = gpu.alloc () : memref<?xf32>
  return
}

// -----

func.func @f(%v: f32) {
  // expected-error @+1 {{operands must be async tokens}}
  "gpu.wait"(%v) : (f32) -> ()
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{expects 0 results and at most one token}}
  %r = "gpu.wait"() : () -> i32
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{operand #0 does not dominate this use}}
  %t = gpu.wait async [%t]
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{values used but not defined}}
  gpu.wait [%t]
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{requires attribute 'kernel'}}
  "gpu.launch_func"() : () -> ()
  return
}

// -----

func.func @f(%n: index) {
  // expected-error @+1 {{expected three sizes of blocks}}
  gpu.launch_func @k::@f blocks in (%n) threads in (%n, %n, %n)
  return
}

// -----

func.func @f(%n: index) {
  // expected-error @+1 {{expects 'inputs' to count some of its buffers}}
  gpu.launch_func @k::@f blocks in (%n, %n, %n) threads in (%n, %n, %n) {inputs = 1}
  return
}

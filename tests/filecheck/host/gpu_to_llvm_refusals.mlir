// RUN: tilewright opt %s -p gpu-to-llvm --split-input-file --verify-diagnostics

func.func @blocking(%dst : memref<7xf32>, %value : f32) {
  // expected-error @+1 {{'gpu.memset' op must be async for gpu-to-llvm: run gpu-chain-tokens first}}
  gpu.memset %dst, %value : memref<7xf32>, f32
  return
}

// -----

func.func @no_dependency(%dst : memref<7xf32>, %value : f32) {
  // expected-error @+1 {{'gpu.memset' op needs exactly one dependency, but has 0}}
  %t = gpu.memset async %dst, %value : memref<7xf32>, f32
  return
}

// -----

func.func @two_dependencies(%dst : memref<7xf32>, %src : memref<7xf32>) {
  %a = gpu.wait async
  %b = gpu.wait async
  // expected-error @+1 {{'gpu.memcpy' op needs exactly one dependency, but has 2}}
  %t = gpu.memcpy async [%a, %b] %dst, %src : memref<7xf32>, memref<7xf32>
  return
}

// -----

func.func @strided(%dst : memref<7xf32, strided<[2]>>, %value : f32) {
  %a = gpu.wait async
  // expected-error @+1 {{'gpu.memset' op needs a memref with an identity layout}}
  %t = gpu.memset async [%a] %dst, %value : memref<7xf32, strided<[2]>>, f32
  return
}

// -----

func.func @offset(%dst : memref<7xf32>, %src : memref<7xf32, strided<[1], offset: ?>>) {
  %a = gpu.wait async
  // expected-error @+1 {{'gpu.memcpy' op needs a memref with an identity layout}}
  %t = gpu.memcpy async [%a] %dst, %src : memref<7xf32>, memref<7xf32, strided<[1], offset: ?>>
  return
}

// -----

func.func @transposed(%dst : memref<2x3xf32, affine_map<(i, j) -> (j, i)>>, %value : f32) {
  %a = gpu.wait async
  // expected-error @+1 {{'gpu.memset' op needs a memref with an identity layout}}
  %t = gpu.memset async [%a] %dst, %value : memref<2x3xf32, affine_map<(i, j) -> (j, i)>>, f32
  return
}

// -----

// expected-error @+1 {{needs an integer or float of 8, 16, 32 or 64 bits, i1 or index, but has i24}}
func.func @odd_width(%dst : memref<7xi24>, %value : i24) {
  return
}

// -----

func.func @control_flow(%flag : i1) {
  // expected-error @+1 {{'scf.if' op is not among the ops that gpu-to-llvm lowers}}
  scf.if %flag {
    gpu.wait
  }
  return
}

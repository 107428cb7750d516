// RUN: tilewright opt %s | filecheck %s
// RUN: tilewright opt %s | tilewright opt | filecheck %s

// CHECK: builtin.module attributes {gpu.container_module}
module attributes {gpu.container_module} {
  // CHECK-LABEL: @custom
  func.func @custom(%dst: memref<?xf32, 1>, %value: f32, %n: index, %i: i32) {
    // CHECK-NEXT: %dep = gpu.wait async{{$}}
    %dep = gpu.wait async []
    // CHECK-NEXT: %t = gpu.memset async [%dep] %dst, %value : memref<?xf32, 1>, f32
    %t = gpu.memset async [%dep] %dst, %value : memref<?xf32, 1>, f32
    // CHECK-NEXT: gpu.memset %dst, %value {note} : memref<?xf32, 1>, f32
    gpu.memset %dst, %value {note} : memref<?xf32, 1>, f32
    // CHECK-NEXT: %m, %a = gpu.alloc async [%t] host_shared (%n) : memref<?xf32>
    %m, %a = gpu.alloc async [%t] host_shared (%n) : memref<?xf32>
    // CHECK-NEXT: %c = gpu.memcpy async [%a, %t] %m, %dst : memref<?xf32>, memref<?xf32, 1>
    %c = gpu.memcpy async [%a, %t] %m, %dst : memref<?xf32>, memref<?xf32, 1>
    // CHECK-NEXT: %l = gpu.launch_func async [%c] @k::@f blocks in (%n, %n, %n) threads in (%n, %n, %n) dynamic_shared_memory_size %i args(%value : f32, %m : memref<?xf32>)
    %l = gpu.launch_func async [%c] @k::@f blocks in (%n, %n, %n) threads in (%n, %n, %n)
        dynamic_shared_memory_size %i args(%value : f32, %m : memref<?xf32>)
    // CHECK-NEXT: gpu.launch_func @k::@f blocks in (%i, %i, %i) threads in (%i, %i, %i) : i32{{$}}
    gpu.launch_func @k::@f blocks in (%i, %i, %i) threads in (%i, %i, %i) : i32
    // CHECK-NEXT: %size = {{.*}}memref.dim{{.*}}%m, %n
    %size = memref.dim %m, %n : memref<?xf32>
    // CHECK-NEXT: gpu.wait [%l]
    gpu.wait [%l]
    // CHECK-NEXT: gpu.dealloc %m : memref<?xf32>
    gpu.dealloc %m : memref<?xf32>
    return
  }

  // CHECK-LABEL: @generic
  func.func @generic(%v: f32, %n: index, %i: i32) {
    // CHECK-NEXT: %w = gpu.wait async
    %w = "gpu.wait"() : () -> !gpu.async.token
    // CHECK-NEXT: %m = gpu.alloc host_shared (%n) : memref<?xf32>
    %m = "gpu.alloc"(%n) <{hostShared, operandSegmentSizes = array<i32: 0, 1, 0>}> : (index) -> memref<?xf32>
    // CHECK-NEXT: %t = gpu.memset async [%w] %m, %v : memref<?xf32>, f32
    %t = "gpu.memset"(%w, %m, %v) : (!gpu.async.token, memref<?xf32>, f32) -> !gpu.async.token
    // CHECK-NEXT: gpu.launch_func [%t] @k::@f {{.*}} dynamic_shared_memory_size %i args(%v : f32){{$}}
    "gpu.launch_func"(%t, %n, %n, %n, %n, %n, %n, %i, %v)
        {kernel = @k::@f, operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 1, 1, 0>}
        : (!gpu.async.token, index, index, index, index, index, index, i32, f32) -> ()
    return
  }
}

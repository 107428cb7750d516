// RUN: tilewright opt %s -p gpu-to-llvm | tilewright opt | filecheck %s

module attributes {gpu.container_module} {
  // CHECK-LABEL: llvm.func @foo
  // CHECK-SAME: (%{{.*}}: !llvm.ptr, %[[dst:[^:]*]]: !llvm.ptr, {{.*}}, %[[value:[^:]*]]: f32)
  // CHECK-NEXT: %[[stream:.*]] = llvm.call @mgpuStreamCreate()
  // CHECK-NEXT: %[[bits:.*]] = llvm.bitcast %[[value]] : f32 to i32
  // CHECK-NEXT: %[[count:.*]] = llvm.mlir.constant(7
  // CHECK-NEXT: llvm.call @mgpuMemset32(%[[dst]], %[[bits]], %[[count]], %[[stream]])
  // CHECK-NEXT: llvm.call @mgpuStreamSynchronize(%[[stream]])
  // CHECK-NEXT: llvm.call @mgpuStreamDestroy(%[[stream]])
  // CHECK-NEXT: llvm.return
  func.func @foo(%dst : memref<7xf32, 1>, %value : f32) {
    %t0 = gpu.wait async
    %t1 = gpu.memset async [%t0] %dst, %value : memref<7xf32, 1>, f32
    gpu.wait [%t1]
    return
  }

  // CHECK-LABEL: llvm.func @dynamic
  // CHECK: %[[count:.*]] = llvm.mul
  // CHECK-NEXT: llvm.call @mgpuMemset8(%{{.*}}, %{{.*}}, %[[count]], %{{.*}})
  func.func @dynamic(%dst : memref<?x3xi8, strided<[3, 1]>>, %value : i8) {
    %t0 = gpu.wait async
    %t1 = gpu.memset async [%t0] %dst, %value : memref<?x3xi8, strided<[3, 1]>>, i8
    gpu.wait [%t1]
    return
  }

  // CHECK-LABEL: llvm.func @token_used_twice
  // CHECK-NEXT: %[[first:.*]] = llvm.call @mgpuStreamCreate()
  // CHECK-NEXT: %[[event:.*]] = llvm.call @mgpuEventCreate()
  // CHECK-NEXT: llvm.call @mgpuEventRecord(%[[event]], %[[first]])
  // CHECK-NEXT: %[[second:.*]] = llvm.call @mgpuStreamCreate()
  // CHECK-NEXT: llvm.call @mgpuStreamWaitEvent(%[[second]], %[[event]])
  // CHECK-NEXT: llvm.call @mgpuEventDestroy(%[[event]])
  // CHECK-NEXT: llvm.call @mgpuStreamSynchronize(%[[first]])
  // CHECK-NEXT: llvm.call @mgpuStreamDestroy(%[[first]])
  // CHECK-NEXT: llvm.call @mgpuStreamSynchronize(%[[second]])
  // CHECK-NEXT: llvm.call @mgpuStreamDestroy(%[[second]])
  // CHECK-NEXT: llvm.return
  func.func @token_used_twice() {
    %t0 = gpu.wait async
    %t1 = gpu.wait async [%t0]
    gpu.wait [%t0, %t1]
    return
  }

  // CHECK-LABEL: llvm.func @buffers
  // CHECK: %[[stream:.*]] = llvm.call @mgpuStreamCreate()
  // CHECK: %[[memory:.*]] = llvm.call @mgpuMemAlloc(%{{.*}}, %[[stream]], %{{.*}})
  // CHECK: %[[kernel:.*]] = llvm.call @mgpuModuleGetFunction
  // CHECK: llvm.call @mgpuLaunchKernel(%[[kernel]],
  // CHECK: llvm.call @mgpuMemcpy(%{{.*}}, %[[memory]], %{{.*}}, %[[stream]])
  // CHECK-NEXT: llvm.call @mgpuMemFree(%[[memory]], %[[stream]])
  func.func @buffers(%out : memref<?xf64>, %n : index) {
    %t0 = gpu.wait async
    %memory, %t1 = gpu.alloc async [%t0] (%n) : memref<?xf64, 1>
    %t2 = gpu.launch_func async [%t1] @kernels::@fill blocks in (%n, %n, %n) threads in (%n, %n, %n)
        args(%memory : memref<?xf64, 1>)
    %t3 = gpu.memcpy async [%t2] %out, %memory : memref<?xf64>, memref<?xf64, 1>
    %t4 = gpu.dealloc async [%t3] %memory : memref<?xf64, 1>
    gpu.wait [%t4]
    return
  }

  // CHECK: llvm.func @mgpuMemset8(!llvm.ptr, i8, i64, !llvm.ptr)
}

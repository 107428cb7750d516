// RUN: tilewright opt %s -p 'graph-fuse,graph-select-schedules{target="cpu:x86-64-v3"},graph-encode-weights{target="cpu:x86-64-v3"}' | filecheck %s --check-prefix PACK
// RUN: tilewright opt %s -p graph-fuse | filecheck %s --check-prefix FUSE
// RUN: tilewright opt %s -p 'graph-fuse,graph-select-schedules{target="cpu:x86-64-v3"},graph-encode-weights{target="cpu:x86-64-v3"},graph-generate-kernels{target="cpu:x86-64-v3"}' | filecheck %s --check-prefix KERNELS
// RUN: tilewright opt %s -p 'graph-fuse,graph-select-schedules{target="cpu:x86-64-v3"},graph-encode-weights{target="cpu:x86-64-v3"},graph-generate-kernels{target="cpu:x86-64-v3"},graph-to-gpu' | filecheck %s --check-prefix GPU
// RUN: tilewright opt %s -p graph-to-gpu --verify-diagnostics | filecheck %s --check-prefix EARLY

!rows = !graph.tensor<["n", 64], f32>
!matrix = !graph.tensor<[64, 64], f32>
!scalar = !graph.tensor<[], f32>

graph.model() {inputs = ["x"], outputs = ["y", "ones", "same"]} ({
^bb0(%x: !rows):
  %w = graph.constant() {type = !matrix, weight = "w"} : !matrix
  %a = graph.contract(%x, %w) {depth_axes = 1, dtype = "f32"} from ["mul1"] : !rows
  %b = graph.elementwise(%a) {kind = "abs"} from ["abs1"] : !rows
  %c = graph.contract(%b, %w) {depth_axes = 1, dtype = "f32"} from ["mul2"] : !rows
  %y = graph.elementwise(%c) {kind = "abs"} from ["abs2"] : !rows
  %one = graph.literal() {type = !scalar, data = "0000803f"} : !scalar
  %ones = graph.broadcast(%one) {shape = ["n", 64]} : !rows
  graph.yield(%y, %ones, %x)
})

// PACK:      [[P:%.*]] = graph.constant() {type = !graph.tensor<[{{[0-9]+}}, 64, {{[0-9]+}}], f32>, weight = "w"}
// PACK-NEXT: graph.fused(%x, [[P]])
// PACK:      [[W:%.*]] = graph.unpack({{%.*}}) {columns = 64
// PACK-NEXT: graph.contract({{%.*}}, [[W]])

// FUSE:      graph.fused(%x, %w) {kind = "contract", stages = ["contract"]{{.*}} from ["mul1", "abs1"]
// FUSE:      graph.contract
// FUSE-NEXT: graph.elementwise
// FUSE-NEXT: graph.yield
// FUSE:      graph.fused({{%.*}}, %w) {{.*}} from ["mul2", "abs2"]
// FUSE-NOT:  graph.fused

// Equal layers share a kernel.
// KERNELS:     graph.dispatch({{.*}}) {kernel = "[[NAME:[a-z_0-9]+]]"{{.*}} from ["mul1", "abs1"]
// KERNELS:     graph.dispatch({{.*}}) {kernel = "[[NAME]]"{{.*}}"mul2", "abs2"]
// KERNELS:     builtin.module @kernels
// KERNELS:     tile.kernel() {name = "[[NAME]]"
// KERNELS-NOT: tile.kernel

// GPU:      hal.program
// GPU-NEXT: ^bb0([[X:%[0-9]+]]: memref<?xf32>, [[Y:%[0-9]+]]: memref<?xf32>, [[ONES:%[0-9]+]]: memref<?xf32>, [[SAME:%[0-9]+]]: memref<?xf32>):
// GPU:      [[T:%.*]] = gpu.alloc
// GPU:      gpu.launch_func {{.*}} args({{.*}}[[X]] : {{.*}}, [[T]] :
// GPU:      gpu.launch_func {{.*}} args({{.*}}[[T]] : {{.*}}, [[Y]] :
// GPU-NEXT: gpu.dealloc [[T]]
// GPU:      gpu.memset [[ONES]],
// GPU-NEXT: gpu.memcpy [[SAME]], [[X]]

// EARLY: lower_graph.mlir:{{[0-9]+}}:{{[0-9]+}}: error: graph-to-gpu needs graph-fuse

// RUN: tilewright opt %s -p 'graph-fuse,graph-select-schedules{target="cpu:x86-64-v3"}' --split-input-file | filecheck %s --check-prefix CPU
// RUN: tilewright opt %s -p 'graph-fuse,graph-select-schedules{target="cuda:sm_80"}' --split-input-file | filecheck %s --check-prefix GPU
// RUN: tilewright opt %s -p 'graph-fuse,graph-select-schedules{target="cuda:sm_80"},graph-generate-kernels{target="cuda:sm_80"}' --split-input-file | filecheck %s --check-prefix KERNELS

// On a GPU, a call with few rows has a schedule of its own. A guard holds where it is not negative.
// CPU-LABEL: outputs = ["batched"]
// CPU:       kind = "contract", stages = ["contract"], schedules = [{generator = "panels", knobs = [{name = "lanes", value = 8 {{.*}} guard = 0 : i64}], packing = {width = 24
// GPU-LABEL: outputs = ["batched"]
// GPU:       schedules = [{generator = "tiles", {{.*}} guard = "-b*l + 1024"}, {generator = "tiles", {{.*}} guard = "b*l - 1025"}], packing = {width = 0
// KERNELS:   graph.dispatch(%x, %w) {kernel = "contract_0", {{.*}} = ["contract_1"]
// KERNELS:   tile.kernel() {name = "contract_0"
// KERNELS:   tile.kernel() {name = "contract_1"
graph.model() {inputs = ["x"], outputs = ["batched"]} ({
^bb0(%x: !graph.tensor<["b", "l", 48], f32>):
  %w = graph.constant() {type = !graph.tensor<[48, 96], f32>, weight = "w"} : !graph.tensor<[48, 96], f32>
  %y = graph.contract(%x, %w) {depth_axes = 1, dtype = "f32"} : !graph.tensor<["b", "l", 96], f32>
  graph.yield(%y)
})

// -----

// Too few blocks to fill a GPU, so the depth is split, and the epilogue follows the sum of the parts.
// CPU-LABEL: outputs = ["deep"]
// CPU:       kind = "contract"
// CPU-NOT:   graph.reduce
// GPU-LABEL: outputs = ["deep"]
// GPU:       [[PARTS:%.*]] = graph.fused(%x, {{.*}}) {kind = "contract", {{.*}} = "splits", value = 16 {{.*}} : !graph.tensor<[16, 16, 64], f32>
// GPU:       graph.fused([[PARTS]]) {kind = "reduce", stages = ["reduce"], schedules = [{generator = "rows"
// GPU:       {kind = "abs"}
graph.model() {inputs = ["x"], outputs = ["deep"]} ({
^bb0(%x: !graph.tensor<[16, 4096], f32>):
  %w = graph.constant() {type = !graph.tensor<[4096, 64], f32>, weight = "w"} : !graph.tensor<[4096, 64], f32>
  %p = graph.contract(%x, %w) {depth_axes = 1, dtype = "f32"} : !graph.tensor<[16, 64], f32>
  %y = graph.elementwise(%p) {kind = "abs"} : !graph.tensor<[16, 64], f32>
  graph.yield(%y)
})

// RUN: tilewright opt %s -p 'graph-fuse,graph-select-schedules{target="cpu:x86-64-v3"}' | filecheck %s

// CHECK:     {kind = "winograd", stages = ["winograd"], schedules = [{generator = "winograd", knobs = [{name = "winograd", value = 4 {{.*}}packing = {width = 16
// CHECK:     graph.winograd({{.*}}) {size = 4 : i64, height = 28 : i64, width = 28 : i64}
// CHECK-NOT: graph.contract
graph.model() {inputs = ["x"], outputs = ["y"]} ({
^bb0(%x: !graph.tensor<[1, 30, 30, 32], f32>):
  %w = graph.constant() {type = !graph.tensor<[288, 64], f32>, weight = "w"} : !graph.tensor<[288, 64], f32>
  %patches = graph.window(%x) {axis = 1, sizes = [3, 3], strides = [1, 1], dilations = [1, 1]} : !graph.tensor<[1, 28, 28, 3, 3, 32], f32>
  %y = graph.contract(%patches, %w) {depth_axes = 3, dtype = "f32"} : !graph.tensor<[1, 28, 28, 64], f32>
  graph.yield(%y)
})

// RUN: tilewright opt %s -p graph-inline-depthwise | filecheck %s

// Only the sums that nothing but a product reads are written out.
// CHECK:         graph.reduce
// CHECK-COUNT-3: {kind = "mul"} : !graph.tensor<[1, 600, 1, 32], f32>
// CHECK-NOT:     graph.reduce
graph.model() {inputs = ["x", "taps", "w"], outputs = ["kept", "y"]} ({
^bb0(%x: !graph.tensor<[1, 602, 32], f32>, %taps: !graph.tensor<[1, 1, 3, 32], f32>, %w: !graph.tensor<[32, 8], f32>):
  %windows = graph.window(%x) {axis = 1, sizes = [3], strides = [1], dilations = [1]} : !graph.tensor<[1, 600, 3, 32], f32>
  %terms = graph.elementwise(%windows, %taps) {kind = "mul"} : !graph.tensor<[1, 600, 3, 32], f32>
  %kept = graph.reduce(%terms) {kind = "add", axes = [2]} : !graph.tensor<[1, 600, 1, 32], f32>
  %sums = graph.reduce(%terms) {kind = "add", axes = [2]} : !graph.tensor<[1, 600, 1, 32], f32>
  %y = graph.contract(%sums, %w) {depth_axes = 2, dtype = "f32"} : !graph.tensor<[1, 600, 8], f32>
  graph.yield(%kept, %y)
})

// RUN: tilewright opt %s -p graph-expand-transforms | filecheck %s

// CHECK-NOT: graph.fourier
// CHECK:     graph.contract(%x, {{.*}} : !graph.tensor<[1, 5, 14], f32>
// CHECK-NOT: graph.fourier
graph.model() {inputs = ["x", "turn"], outputs = ["y"]} ({
^bb0(%x: !graph.tensor<[1, 5, 12], f32>, %turn: !graph.tensor<[12, 2], f32>):
  %y = graph.fourier(%x, %turn) {bins = 7, sign = -1} : !graph.tensor<[1, 5, 7, 2], f32>
  graph.yield(%y)
})

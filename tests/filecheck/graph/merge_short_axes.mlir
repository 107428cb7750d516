// RUN: tilewright opt %s -p graph-merge-short-axes | filecheck %s

// CHECK: graph.broadcast(%mean) {{.*}} : !graph.tensor<[1, 8, 4], f32>
// CHECK: {kind = "sub"} : !graph.tensor<[100, 32], f32>
graph.model() {inputs = ["x", "mean"], outputs = ["y"]} ({
^bb0(%x: !graph.tensor<[100, 8, 4], f32>, %mean: !graph.tensor<[1, 8, 1], f32>):
  %centred = graph.elementwise(%x, %mean) {kind = "sub"} : !graph.tensor<[100, 8, 4], f32>
  %y = graph.reshape(%centred) {shape = [100, 32]} : !graph.tensor<[100, 32], f32>
  graph.yield(%y)
})

// RUN: tilewright opt %s -p graph-split-reductions | filecheck %s

// CHECK:      [[ROWS:%.*]] = graph.reduce(%large) {kind = "add", axes = [1 : i64]} : !graph.tensor<[300, 1], f32>
// CHECK-NEXT: [[FLAT:%.*]] = graph.reshape([[ROWS]])
// CHECK-NEXT: graph.reduce([[FLAT]]) {kind = "add", axes = [0 : i64]}
// CHECK:      graph.reduce(%small) {kind = "add", axes = [0 : i64, 1 : i64]}
graph.model() {inputs = ["large", "small"], outputs = ["y", "z"]} ({
^bb0(%large: !graph.tensor<[300, 100], f32>, %small: !graph.tensor<[30, 100], f32>):
  %y = graph.reduce(%large) {kind = "add", axes = [0, 1]} : !graph.tensor<[1, 1], f32>
  %z = graph.reduce(%small) {kind = "add", axes = [0, 1]} : !graph.tensor<[1, 1], f32>
  graph.yield(%y, %z)
})

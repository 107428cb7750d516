// RUN: tilewright opt %s -p graph-sink-transposes | filecheck %s

// CHECK:      ^bb0(%x:
// CHECK-NEXT: [[E:%.*]] = graph.elementwise(%x) {kind = "exp"}
// CHECK-NEXT: [[R:%.*]] = graph.reduce([[E]]) {kind = "add", axes = [1 : i64]}
// CHECK-NEXT: [[T:%.*]] = graph.transpose([[R]])
// CHECK-NEXT: graph.yield([[T]])
graph.model() {inputs = ["x"], outputs = ["y"]} ({
^bb0(%x: !graph.tensor<[2, 3], f32>):
  %t = graph.transpose(%x) {permutation = [1, 0]} : !graph.tensor<[3, 2], f32>
  %e = graph.elementwise(%t) {kind = "exp"} : !graph.tensor<[3, 2], f32>
  %y = graph.reduce(%e) {kind = "add", axes = [0]} : !graph.tensor<[1, 2], f32>
  graph.yield(%y)
})

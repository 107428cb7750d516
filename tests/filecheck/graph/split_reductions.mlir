// RUN: tilewright opt %s -p graph-split-reductions | filecheck %s

// One long row, and long columns, go in chunks. Many rows and short columns stay whole.
// CHECK:      {kind = "max", axes = [2 : i64]} : !graph.tensor<[1, 8, 1, 1], f32>
// CHECK:      {kind = "max", axes = [0 : i64, 1 : i64]} : !graph.tensor<[1, 1], f32>
// CHECK:      {kind = "min", axes = [2 : i64]} : !graph.tensor<[1, 5, 1, 100], f32>
// CHECK:      {kind = "min", axes = [0 : i64]} : !graph.tensor<[1, 100], f32>
// CHECK-NEXT: graph.reduce(%large) {kind = "add", axes = [1 : i64]}
// CHECK-NEXT: graph.reduce(%small) {kind = "add", axes = [0 : i64]}
graph.model() {inputs = ["large", "small"], outputs = ["a", "b", "c", "d"]} ({
^bb0(%large: !graph.tensor<[300, 100], f32>, %small: !graph.tensor<[30, 100], f32>):
  %a = graph.reduce(%large) {kind = "max", axes = [0, 1]} : !graph.tensor<[1, 1], f32>
  %b = graph.reduce(%large) {kind = "min", axes = [0]} : !graph.tensor<[1, 100], f32>
  %c = graph.reduce(%large) {kind = "add", axes = [1]} : !graph.tensor<[300, 1], f32>
  %d = graph.reduce(%small) {kind = "add", axes = [0]} : !graph.tensor<[1, 100], f32>
  graph.yield(%a, %b, %c, %d)
})

// RUN: tilewright opt %s -p graph-keep-state | filecheck %s

// A state that only grows gets spare room, and is appended to in place.
// CHECK:      state = [{input = 1 : i64, output = 0 : i64, axis = 0 : i64, length = "p", new_length = "n + p"
// CHECK:      [[Y:%.*]] = graph.insert({{%.*}}, %x) {starts = ["p", 0 : i64]{{.*}}room for n + p
// CHECK-NEXT: graph.yield([[Y]])
graph.model() {inputs = ["x", "past"], outputs = ["present"], state = [{input = 1, output = 0}]} ({
^bb0(%x: !graph.tensor<["n", 4], f32>, %past: !graph.tensor<["p", 4], f32>):
  %present = graph.concat(%past, %x) {axis = 0} : !graph.tensor<["n + p", 4], f32>
  graph.yield(%present)
})

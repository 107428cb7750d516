// RUN: tilewright opt %s -p graph-simplify | filecheck %s

!wide = !graph.tensor<["n", 3], f32>
!tall = !graph.tensor<[3, "n"], f32>
!scalar = !graph.tensor<[], f32>

// Opposite transposes cancel, equal ops merge, and 1 + 1 folds.
// CHECK:      ^bb0(%x:
// CHECK-DAG:  [[TWO:%.*]] = graph.literal() {{.*}} data = "00000040"
// CHECK-DAG:  [[E:%.*]] = graph.elementwise(%x) {kind = "exp"}
// CHECK:      [[Y:%.*]] = graph.elementwise([[E]], [[E]]) {kind = "add"}
// CHECK-NEXT: graph.yield([[Y]], [[TWO]])
graph.model() {inputs = ["x"], outputs = ["y", "two"]} ({
^bb0(%x: !wide):
  %one = graph.literal() {type = !scalar, data = "0000803f"} : !scalar
  %two = graph.elementwise(%one, %one) {kind = "add"} : !scalar
  %t = graph.transpose(%x) {permutation = [1, 0]} : !tall
  %u = graph.transpose(%t) {permutation = [1, 0]} : !wide
  %a = graph.elementwise(%u) {kind = "exp"} : !wide
  %b = graph.elementwise(%x) {kind = "exp"} : !wide
  %y = graph.elementwise(%a, %b) {kind = "add"} : !wide
  graph.yield(%y, %two)
})

// RUN: tilewright opt %s -p "graph-lower-precision{precision=bf16}" | filecheck %s
// RUN: tilewright opt %s -p "graph-lower-precision{precision=tf32}" | filecheck %s --check-prefix TF32

graph.model() {inputs = ["a", "b"], outputs = ["y"]} ({
^bb0(%a: !graph.tensor<["n", 64], f32>, %b: !graph.tensor<[32, 64], f32>):
  %t = graph.transpose(%b) {permutation = [1, 0]} : !graph.tensor<[64, 32], f32>
  %y = graph.contract(%a, %t) {depth_axes = 1, dtype = "f32"} : !graph.tensor<["n", 32], f32>
  graph.yield(%y)
})

// The cast goes before the view, and the sums stay f32.
// CHECK:      [[A:%.*]] = graph.cast(%a) {dtype = "bf16"}
// CHECK-NEXT: [[B:%.*]] = graph.cast(%b) {dtype = "bf16"}
// CHECK-NEXT: [[T:%.*]] = graph.transpose([[B]])
// CHECK-NEXT: graph.contract([[A]], [[T]]) {{.*}}dtype = "f32", tf32 = false

// TF32: graph.contract(%a, %t) {{.*}}tf32 = true

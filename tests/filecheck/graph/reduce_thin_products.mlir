// RUN: tilewright opt %s -p graph-reduce-thin-products | filecheck %s

// CHECK:      [[TERMS:%.*]] = graph.elementwise({{.*}}) {kind = "mul"} : !graph.tensor<["n", 2, 64], f32>
// CHECK-NEXT: graph.reduce([[TERMS]]) {kind = "add", axes = [2 : i64]}
// CHECK-NOT:  graph.contract(%x, %thin)
// CHECK:      graph.contract(%x, %wide)
graph.model() {inputs = ["x", "thin", "wide"], outputs = ["y", "z"]} ({
^bb0(%x: !graph.tensor<["n", 64], f32>, %thin: !graph.tensor<[64, 2], f32>, %wide: !graph.tensor<[64, 4], f32>):
  %y = graph.contract(%x, %thin) {depth_axes = 1, dtype = "f32"} : !graph.tensor<["n", 2], f32>
  %z = graph.contract(%x, %wide) {depth_axes = 1, dtype = "f32"} : !graph.tensor<["n", 4], f32>
  graph.yield(%y, %z)
})

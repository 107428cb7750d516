// RUN: tilewright opt %s -p "graph-prepare-dots{instruction=vpdpbusd}" | filecheck %s
// RUN: tilewright opt %s -p "graph-prepare-dots{instruction=sdot}" | filecheck %s --check-prefix SDOT

graph.model() {inputs = ["x"], outputs = ["y"]} ({
^bb0(%x: !graph.tensor<["n", 70], i8>):
  %w = graph.constant() {type = !graph.tensor<[70, 96], i8>, weight = "w"} : !graph.tensor<[70, 96], i8>
  %y = graph.contract(%x, %w) {depth_axes = 1, dtype = "i32"} : !graph.tensor<["n", 96], i32>
  graph.yield(%y)
})

// One wants its left operand unsigned.
// CHECK:      [[LEFT:%.*]] = graph.bitcast({{.*}} : !graph.tensor<["n", 70], u8>
// CHECK:      [[SUMS:%.*]] = graph.contract([[LEFT]],
// CHECK:      graph.elementwise([[SUMS]], {{.*}}) {kind = "add"}

// SDOT:       [[Y:%.*]] = graph.contract(%x,
// SDOT-NEXT:  graph.yield([[Y]])

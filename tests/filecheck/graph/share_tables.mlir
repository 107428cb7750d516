// RUN: tilewright opt %s -p graph-simplify,graph-share-tables | filecheck %s

// Printed IR holds no weights, so both are folded from a literal. Only the product's remains.
// CHECK-NOT: !graph.tensor<[20, 4], i8>
// CHECK:     graph.gather({{%.*}}, %i) {follows = [1 : i64, -1 : i64]
// CHECK-NOT: !graph.tensor<[20, 4], i8>
graph.model() {inputs = ["i"], outputs = ["y"]} ({
^bb0(%i: !graph.tensor<["n", 1], i64>):
  %values = graph.literal() {type = !graph.tensor<[80], i8>, data = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f202122232425262728292a2b2c2d2e2f303132333435363738393a3b3c3d3e3f404142434445464748494a4b4c4d4e4f"} : !graph.tensor<[80], i8>
  %table = graph.reshape(%values) {shape = [20, 4]} : !graph.tensor<[20, 4], i8>
  %matrix = graph.transpose(%table) {permutation = [1, 0]} : !graph.tensor<[4, 20], i8>
  %rows = graph.gather(%table, %i) {follows = [-1, 1], shape = ["n", 4]} : !graph.tensor<["n", 4], i8>
  %y = graph.contract(%rows, %matrix) {depth_axes = 1, dtype = "i32"} : !graph.tensor<["n", 20], i32>
  graph.yield(%y)
})

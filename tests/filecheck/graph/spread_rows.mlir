// RUN: tilewright opt %s -p graph-spread-rows | filecheck %s

// CHECK: graph.sort({{.*}} : !graph.tensor<[1, 245, 5], i64>
// CHECK: graph.merge({{.*}} {count = 5 : i64, run = 5 : i64} : !graph.tensor<[1, 35, 5], i64>
// CHECK: graph.merge({{.*}} : !graph.tensor<[1, 6, 5], i64>
// CHECK: graph.merge({{.*}} : !graph.tensor<[1, 1, 5], i64>
// CHECK: graph.scan({{.*}} : !graph.tensor<[1, 245, 1024, 1], i32>
// CHECK: graph.scan({{.*}} : !graph.tensor<[1, 245, 1, 1], i32>
graph.model() {inputs = ["x"], outputs = ["least", "sums"]} ({
^bb0(%x: !graph.tensor<[250000], i32>):
  %least = graph.sort(%x) {count = 5} : !graph.tensor<[5], i64>
  %sums = graph.scan(%x) {kind = "add", axis = 0} : !graph.tensor<[250000], i32>
  graph.yield(%least, %sums)
})

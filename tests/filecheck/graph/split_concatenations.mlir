// RUN: tilewright opt %s -p graph-split-concatenations | filecheck %s

// CHECK:         graph.concat(%x, %x, %x, %x)
// CHECK-NEXT:    graph.insert({{.*}}starts = [0 : i64]
// CHECK:         graph.insert({{.*}}starts = [56 : i64]
// CHECK-NEXT:    [[Y:%.*]] = graph.insert(%{{.*}}, %z) {starts = [64 : i64]
// CHECK-NEXT:    graph.yield([[Y]])
graph.model() {inputs = ["x", "z"], outputs = ["y"]} ({
^bb0(%x: !graph.tensor<[2], f32>, %z: !graph.tensor<[3], f32>):
  %y = graph.concat(%x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %x, %z) {axis = 0} : !graph.tensor<[67], f32>
  graph.yield(%y)
})

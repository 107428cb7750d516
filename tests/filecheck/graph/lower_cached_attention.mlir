// RUN: tilewright opt %s -p graph-expand-cached-attention | filecheck %s
// RUN: tilewright opt %s -p graph-split-keys | filecheck %s --check-prefix SPLIT

// CHECK-NOT: graph.attend_to_cache
// CHECK:     graph.contract({{.*}} : !graph.tensor<[1, 4, 1, 600], f32>
// CHECK:     graph.contract({{.*}} : !graph.tensor<[1, 4, 1, 16], f32>

// SPLIT:     graph.attend_to_cache({{.*}} : !graph.tensor<[1, 1, 4, 4, 18], f32>
// SPLIT:     graph.reduce({{.*}} {kind = "max", axes = [3
graph.model() {inputs = ["q", "k", "first"], outputs = ["y"]} ({
^bb0(%q: !graph.tensor<[1, 1, 4, 16], f32>, %k: !graph.tensor<[1, 2, 600, 16], f32>, %first: !graph.tensor<[1], i64>):
  %y = graph.attend_to_cache(%q, %k, %k, %first) : !graph.tensor<[1, 1, 4, 16], f32>
  graph.yield(%y)
})

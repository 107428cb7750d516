// RUN: tilewright opt %s -p 'graph-fuse,graph-select-schedules{target="cuda:sm_80"},graph-add-parts' | filecheck %s

// CHECK: graph.fused(%x, %w) {{.*}} : !graph.tensor<[4, "n[1..16]", 8], f32>
// CHECK: graph.fused(%x, %w, %{{.*}}generator = "sum of parts"
graph.model() {inputs = ["x", "w"], outputs = ["y"]} ({
^bb0(%x: !graph.tensor<["n[1..16]", 1024], f32>, %w: !graph.tensor<[1024, 8], f32>):
  %y = graph.contract(%x, %w) {depth_axes = 1, dtype = "f32"} : !graph.tensor<["n[1..16]", 8], f32>
  graph.yield(%y)
})

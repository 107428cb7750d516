// RUN: tilewright opt %s -p graph-fuse-attention | filecheck %s
// RUN: tilewright opt %s -p graph-fuse-attention,graph-fuse | filecheck %s --check-prefix FUSED
// RUN: tilewright opt %s -p "graph-fuse-attention{largest_head=8}" | filecheck %s --check-prefix LARGE

!rows = !graph.tensor<[2, "n", 16], f32>
!scores = !graph.tensor<[2, "n", "n"], f32>
!column = !graph.tensor<[2, "n", 1], f32>

graph.model() {inputs = ["q", "k", "v"], outputs = ["y"]} ({
^bb0(%q: !rows, %k: !graph.tensor<[2, 16, "n"], f32>, %v: !rows):
  %scores = graph.contract(%q, %k) {depth_axes = 1, dtype = "f32"} : !scores
  %largest = graph.reduce(%scores) {kind = "max", axes = [2]} : !column
  %shifted = graph.elementwise(%scores, %largest) {kind = "sub"} : !scores
  %powers = graph.elementwise(%shifted) {kind = "exp"} : !scores
  %total = graph.reduce(%powers) {kind = "add", axes = [2]} : !column
  %shares = graph.elementwise(%powers, %total) {kind = "div"} : !scores
  %y = graph.contract(%shares, %v) {depth_axes = 1, dtype = "f32"} : !rows
  graph.yield(%y)
})

// CHECK:      %scores = graph.contract(%q, %k)
// CHECK-NEXT: [[Y:%.*]] = graph.attend(%scores, %v)
// CHECK-NEXT: graph.yield([[Y]])

// FUSED:     graph.fused(%q, %k, %v) {kind = "attend", stages = ["contract", "attend"], schedules = []
// FUSED-NOT: graph.fused

// LARGE-NOT: graph.attend
// LARGE:     graph.contract(%shares, %v)

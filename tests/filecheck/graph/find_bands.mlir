// RUN: tilewright opt %s -p graph-find-bands | filecheck %s
// RUN: tilewright opt %s -p graph-stream-keys | filecheck %s --check-prefix STREAM

// CHECK: graph.attend({{.*}}band = [-40 : i64, 0 : i64]

// STREAM:      %[[Q:.*]] = graph.elementwise(%q, {{.*}}"mul"
// STREAM-NEXT: graph.contract(%[[Q]], %k)
// STREAM:      graph.attend({{.*}}stores_keys = true
graph.model() {inputs = ["q", "k", "v"], outputs = ["y"]} ({
^bb0(%q: !graph.tensor<[40, 8], f16>, %k: !graph.tensor<[8, 40], f16>, %v: !graph.tensor<[40, 8], f16>):
  %half = graph.literal() {type = !graph.tensor<[], f16>, data = "0038"} : !graph.tensor<[], f16>
  %lowest = graph.literal() {type = !graph.tensor<[], f32>, data = "000080ff"} : !graph.tensor<[], f32>
  %scaled = graph.elementwise(%k, %half) {kind = "mul"} : !graph.tensor<[8, 40], f16>
  %products = graph.contract(%q, %scaled) {depth_axes = 1, dtype = "f32"} : !graph.tensor<[40, 40], f32>
  %positions = graph.iota() {count = 40} : !graph.tensor<[40], i64>
  %key = graph.reshape(%positions) {shape = [1, 40]} : !graph.tensor<[1, 40], i64>
  %query = graph.reshape(%positions) {shape = [40, 1]} : !graph.tensor<[40, 1], i64>
  %seen = graph.elementwise(%key, %query) {kind = "less_equal"} : !graph.tensor<[40, 40], bool>
  %scores = graph.elementwise(%seen, %products, %lowest) {kind = "select"} : !graph.tensor<[40, 40], f32>
  %y = graph.attend(%scores, %v) {dtype = "f16"} : !graph.tensor<[40, 8], f16>
  graph.yield(%y)
})

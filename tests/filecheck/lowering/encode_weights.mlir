// RUN: tilewright opt %s -p 'graph-fuse,graph-select-schedules{target="cpu:x86-64-v3"},graph-encode-weights{target="cpu:x86-64-v3"}' | filecheck %s

// Codes are packed as they are, in two panels, and become numbers within the kernel.
// CHECK-NOT:  graph.constant() {type = !graph.tensor<[64, 48], i8>
// CHECK:      [[PANELS:%.*]] = graph.constant() {type = !graph.tensor<[2, 64, 24], i8>, weight = "w"}
// CHECK-NEXT: graph.fused({{.*}}[[PANELS]]{{.*}} packing = {width = 24 : i64, interleave = 1 : i64,
// CHECK:      [[CODES:%.*]] = graph.unpack({{%.*}}) {columns = 48
// CHECK-NEXT: [[NUMBERS:%.*]] = graph.dequantize([[CODES]])
// CHECK-NEXT: graph.contract({{%.*}}, [[NUMBERS]])
graph.model() {inputs = ["x"], outputs = ["y"]} ({
^bb0(%x: !graph.tensor<["n", 64], f32>):
  %w = graph.constant() {type = !graph.tensor<[64, 48], i8>, weight = "w"} : !graph.tensor<[64, 48], i8>
  %b = graph.dequantize(%w) : !graph.tensor<[64, 48], f32>
  %y = graph.contract(%x, %b) {depth_axes = 1, dtype = "f32"} : !graph.tensor<["n", 48], f32>
  graph.yield(%y)
})

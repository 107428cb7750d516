// RUN: tilewright opt %s -p graph-lower-dequantize --split-input-file | filecheck %s

// With codes on both sides, the product is one of integers.
// CHECK-LABEL: inputs = ["codes", "step"]
// CHECK-NOT:   graph.dequantize
// CHECK:       graph.contract(%codes, %w) {{.*}}dtype = "i32"
// CHECK:       graph.cast({{.*}}) {dtype = "f32"}
// CHECK:       [[Y:%.*]] = graph.elementwise({{.*}}) {kind = "mul"} : !graph.tensor<["n", 96], f32>
// CHECK-NEXT:  graph.yield([[Y]])
graph.model() {inputs = ["codes", "step"], outputs = ["y"]} ({
^bb0(%codes: !graph.tensor<["n", 64], u8>, %step: !graph.tensor<[], f32>):
  %w = graph.constant() {type = !graph.tensor<[64, 96], i8>, weight = "w"} : !graph.tensor<[64, 96], i8>
  %a = graph.dequantize(%codes, %step) {format = {code = "u8", scale = ["f32"]}} : !graph.tensor<["n", 64], f32>
  %b = graph.dequantize(%w, %step) {format = {code = "i8", scale = ["f32"]}} : !graph.tensor<[64, 96], f32>
  %y = graph.contract(%a, %b) {depth_axes = 1, dtype = "f32"} : !graph.tensor<["n", 96], f32>
  graph.yield(%y)
})

// -----

// The scales of columns move behind the product, which reads the codes.
// CHECK-LABEL: inputs = ["x", "scales"]
// CHECK:       [[B:%.*]] = graph.dequantize(%w) {format = {code = "i8", {{.*}}scale = []
// CHECK-NEXT:  [[SUMS:%.*]] = graph.contract(%x, [[B]])
// CHECK:       graph.elementwise([[SUMS]], {{.*}}) {kind = "mul"}
graph.model() {inputs = ["x", "scales"], outputs = ["y"]} ({
^bb0(%x: !graph.tensor<["n", 64], f32>, %scales: !graph.tensor<[1, 96], f32>):
  %w = graph.constant() {type = !graph.tensor<[64, 96], i8>, weight = "w"} : !graph.tensor<[64, 96], i8>
  %b = graph.dequantize(%w, %scales) {format = {code = "i8", scale = ["f32"]}} : !graph.tensor<[64, 96], f32>
  %y = graph.contract(%x, %b) {depth_axes = 1, dtype = "f32"} : !graph.tensor<["n", 96], f32>
  graph.yield(%y)
})

// -----

// CHECK-LABEL: inputs = ["alone", "step"]
// CHECK:       [[STEPS:%.*]] = graph.cast(%alone) {dtype = "f32"}
// CHECK-NEXT:  graph.elementwise([[STEPS]], %step) {kind = "mul"}
graph.model() {inputs = ["alone", "step"], outputs = ["y"]} ({
^bb0(%alone: !graph.tensor<[64], i8>, %step: !graph.tensor<[], f32>):
  %y = graph.dequantize(%alone, %step) {format = {code = "i8", scale = ["f32"]}} : !graph.tensor<[64], f32>
  graph.yield(%y)
})

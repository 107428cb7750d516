// RUN: tilewright opt %s -p graph-lower-dequantize --split-input-file | filecheck %s

// With codes on both sides, the product is one of integers.
// CHECK-LABEL: inputs = ["codes", "step"]
// CHECK-NOT:   graph.dequantize
// CHECK:       [[SUMS:%.*]] = graph.contract(%codes, %w) {{.*}}dtype = "i32"
// CHECK:       [[Y:%.*]] = graph.dequantize([[SUMS]], {{.*}}) : !graph.tensor<["n", 96], f32>
// CHECK-NEXT:  graph.yield([[Y]])
graph.model() {inputs = ["codes", "step"], outputs = ["y"]} ({
^bb0(%codes: !graph.tensor<["n", 64], u8>, %step: !graph.tensor<[], f32>):
  %w = graph.constant() {type = !graph.tensor<[64, 96], i8>, weight = "w"} : !graph.tensor<[64, 96], i8>
  %unsigned = graph.literal() {type = !graph.tensor<[], u8>, data = "00"} : !graph.tensor<[], u8>
  %signed = graph.literal() {type = !graph.tensor<[], i8>, data = "00"} : !graph.tensor<[], i8>
  %a = graph.dequantize(%codes, %unsigned, %step) : !graph.tensor<["n", 64], f32>
  %b = graph.dequantize(%w, %signed, %step) : !graph.tensor<[64, 96], f32>
  %y = graph.contract(%a, %b) {depth_axes = 1, dtype = "f32"} : !graph.tensor<["n", 96], f32>
  graph.yield(%y)
})

// -----

// The scales of columns move behind the product, which reads the codes.
// CHECK-LABEL: inputs = ["x", "scales"]
// CHECK:       [[B:%.*]] = graph.dequantize(%w) :
// CHECK-NEXT:  [[SUMS:%.*]] = graph.contract(%x, [[B]])
// CHECK:       graph.elementwise([[SUMS]], {{.*}}) {kind = "mul"}
graph.model() {inputs = ["x", "scales"], outputs = ["y"]} ({
^bb0(%x: !graph.tensor<["n", 64], f32>, %scales: !graph.tensor<[1, 96], f32>):
  %w = graph.constant() {type = !graph.tensor<[64, 96], i8>, weight = "w"} : !graph.tensor<[64, 96], i8>
  %zero = graph.literal() {type = !graph.tensor<[], i8>, data = "00"} : !graph.tensor<[], i8>
  %b = graph.dequantize(%w, %zero, %scales) : !graph.tensor<[64, 96], f32>
  %y = graph.contract(%x, %b) {depth_axes = 1, dtype = "f32"} : !graph.tensor<["n", 96], f32>
  graph.yield(%y)
})

// -----

// Numbers that are only moved and compared stay codes.
// CHECK-LABEL: inputs = ["pooled"]
// CHECK:       [[Y:%.*]] = graph.reduce(%pooled) {{.*}} : !graph.tensor<[64, 1], u8>
// CHECK-NEXT:  graph.yield([[Y]])
graph.model() {inputs = ["pooled"], outputs = ["y"]} ({
^bb0(%pooled: !graph.tensor<[64, 9], u8>):
  %zero = graph.literal() {type = !graph.tensor<[], u8>, data = "07"} : !graph.tensor<[], u8>
  %step = graph.literal() {type = !graph.tensor<[], f32>, data = "0000403f"} : !graph.tensor<[], f32>
  %x = graph.dequantize(%pooled, %zero, %step) : !graph.tensor<[64, 9], f32>
  %most = graph.reduce(%x) {kind = "max", axes = [1]} : !graph.tensor<[64, 1], f32>
  %steps = graph.elementwise(%most, %step) {kind = "div"} : !graph.tensor<[64, 1], f32>
  %y = graph.quantize(%steps, %zero) : !graph.tensor<[64, 1], u8>
  graph.yield(%y)
})

// -----

// 8-bit floats are multiplied as they are, and both scales follow.
// CHECK-LABEL: inputs = ["floats", "step"]
// CHECK-DAG:   [[A:%.*]] = graph.dequantize(%floats) :
// CHECK-DAG:   [[B:%.*]] = graph.dequantize(%w) :
// CHECK:       [[SUMS:%.*]] = graph.contract([[A]], [[B]])
// CHECK:       graph.elementwise([[SUMS]], {{.*}}) {kind = "mul"}
graph.model() {inputs = ["floats", "step"], outputs = ["y"]} ({
^bb0(%floats: !graph.tensor<["n", 64], f8e4m3fn>, %step: !graph.tensor<[], f32>):
  %w = graph.constant() {type = !graph.tensor<[64, 96], f8e4m3fn>, weight = "w"} : !graph.tensor<[64, 96], f8e4m3fn>
  %zero = graph.literal() {type = !graph.tensor<[], f8e4m3fn>, data = "00"} : !graph.tensor<[], f8e4m3fn>
  %a = graph.dequantize(%floats, %zero, %step) : !graph.tensor<["n", 64], f32>
  %b = graph.dequantize(%w, %zero, %step) : !graph.tensor<[64, 96], f32>
  %y = graph.contract(%a, %b) {depth_axes = 1, dtype = "f32"} : !graph.tensor<["n", 96], f32>
  graph.yield(%y)
})

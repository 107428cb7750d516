// RUN: tilewright opt %s --split-input-file --verify-diagnostics

graph.model() {inputs = ["x"], outputs = []} ({
^bb0(%x: !graph.tensor<[2, 3], f32>):
  // expected-error @below {{must have the result type !graph.tensor<[3, 2], f32>}}
  %y = graph.transpose(%x) {permutation = [1, 0]} : !graph.tensor<[2, 3], f32>
  graph.yield()
})

// -----

graph.model() {inputs = ["x"], outputs = []} ({
^bb0(%x: !graph.tensor<[2, 3], f32>):
  // expected-error @below {{there is no 'add' of 1 operands}}
  %y = graph.elementwise(%x) {kind = "add"} : !graph.tensor<[2, 3], f32>
  graph.yield()
})

// -----

graph.model() {inputs = ["x"], outputs = []} ({
^bb0(%x: !graph.tensor<[2, 3], f32>):
  // expected-error @below {{expected the attributes {permutation}}}
  %y = graph.transpose(%x) {order = [1, 0]} : !graph.tensor<[3, 2], f32>
  graph.yield()
})

// -----

graph.model() {inputs = ["x"], outputs = []} ({
^bb0(%x: !graph.tensor<[2, 3], f32>):
  // expected-error @below {{cannot read the dimension}}
  %y = graph.reshape(%x) {shape = [6]} : !graph.tensor<["n +"], f32>
  graph.yield()
})

// -----

graph.model() {inputs = ["x"], outputs = []} ({
^bb0(%x: !graph.tensor<[2, 3], f32>):
  // expected-error @below {{must be written in its custom syntax}}
  %y = "graph.cast"(%x) : (!graph.tensor<[2, 3], f32>) -> !graph.tensor<[2, 3], f32>
  graph.yield()
})

// -----

graph.model() {inputs = ["x"], outputs = []} ({
^bb0(%x: !graph.tensor<[2, 3], f32>):
  // expected-error @below {{cannot have 0 regions}}
  graph.fused() {kind = "pointwise"}
  graph.yield()
})

// -----

func.func @f(%v: f32) {
  // expected-error @+1 {{has no 'fma' of 1 operands}}
  %r = tile.compute(%v) {name = "fma"} : f32
  return
}

// -----

func.func @f(%m: memref<4xf32>) {
  // expected-error @+1 {{'tile.load' op cannot have 1 operands}}
  %r = tile.load(%m) : f32
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{'hal.slot' op cannot have 0 operands}}
  %r = hal.slot() {offset = 0, count = 4} : memref<4xf32>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{'hal.size' op cannot have 0 results}}
  hal.size() {value = 4}
  return
}

// -----

func.func @f(%m: memref<4xf32>) {
  // expected-error @+1 {{IsolatedFromAbove}}
  tile.function() {name = "g"} ({ tile.call(%m) {name = "g"} })
  return
}

// RUN: tilewright opt %s -p tile-plan-shared | filecheck %s

// An array that may be swizzled comes first, each is padded to 128 bytes, and phases overlap.
// CHECK: tile.kernel() {{.*}}scratch_bytes = 1280
// CHECK: name = "small", phase = 0 : i64, offset = 1024
// CHECK: name = "swizzled", phase = 0 : i64, offset = 0
// CHECK: name = "last", phase = 0 : i64, offset = 1152
// CHECK: name = "later", phase = 1 : i64, offset = 0
tile.kernel() {name = "arrays", dims = [], workgroups = 1} ({
^bb0(%result: memref<?xf32>):
  %small = tile.shared() {name = "small"} : memref<20xf32>
  %swizzled = tile.shared() {name = "swizzled"} : memref<256xf32>
  %last = tile.shared() {name = "last"} : memref<3xf16>
  %later = tile.shared() {name = "later", phase = 1} : memref<300xf32>
})

// RUN: tilewright opt %s -p tile-pipeline | tilewright opt - | filecheck %s

// Three stages: three versions, padded to 128 bytes, and one wait and one barrier in a step.
tile.kernel() {name = "copies", dims = [], workgroups = 1} ({
^bb0(%source: memref<?xf32>, %result: memref<?xf32>, %count: i32):
  %zero = tile.constant() {name = "0"} : i32
  tile.pipeline(%count) {name = "tiles"} ({
  ^bb1(%k: i32):
    %tile = tile.shared() {name = "tile"} : memref<20xf32>
    tile.statement() {name = "copy", stage = 0, order = 0} ({
      tile.async_copy(%tile, %zero, %source, %k)
    })
    tile.statement() {name = "use", stage = 2, order = 1} ({
      %x = tile.load(%tile, %zero) : f32
      tile.store(%x, %result, %k)
    })
  })
})

// CHECK-LABEL: name = "copies"
// CHECK:       tile.shared() {{.*}} : memref<96xf32>
// CHECK:       scf.for
// CHECK:         scf.if
// CHECK:           tile.async_copy
// CHECK-NEXT:    }
// CHECK-NEXT:    tile.async_commit
// CHECK-NEXT:  }
// CHECK-NEXT:  scf.for
// CHECK-NEXT:    tile.async_wait() {count = 1
// CHECK-NEXT:    tile.barrier
// CHECK-NOT:     scf.if
// CHECK:         tile.async_copy
// CHECK-NEXT:    tile.async_commit
// CHECK-NOT:     scf.if
// CHECK:         tile.store
// CHECK-NEXT:  }
// CHECK:       scf.for
// CHECK:         tile.async_wait() {count = 1
// CHECK-NEXT:    tile.barrier
// CHECK-NOT:     tile.async_copy
// CHECK:         tile.store

// A local that outlives a step has an array for each version, and their contents rotate.
tile.kernel() {name = "registers", dims = [], workgroups = 1} ({
^bb0(%source: memref<?xf32>, %result: memref<?xf32>):
  %zero = tile.constant() {name = "0"} : i32
  %count = tile.constant() {name = "9"} : i32
  tile.pipeline(%count) {name = "rows"} ({
  ^bb1(%k: i32):
    %row = tile.local() {name = "row"} : memref<4xf32>
    tile.statement() {name = "load", stage = 0, order = 0} ({
      %x = tile.load(%source, %k) : vector<4xf32>
      tile.store(%x, %row, %zero)
    })
    tile.statement() {name = "store", stage = 1, order = 1} ({
      %y = tile.load(%row, %zero) : vector<4xf32>
      tile.store(%y, %result, %k)
    })
  })
})

// CHECK-LABEL: name = "registers"
// CHECK:       [[NEW:%\w+]] = tile.local() {name = "row"} : memref<4xf32>
// CHECK-NEXT:  [[OLD:%\w+]] = tile.local() {name = "row"} : memref<4xf32>
// CHECK-NOT:   scf.if
// CHECK:       scf.for
// CHECK:         tile.store({{%\w+}}, [[NEW]],
// CHECK:         tile.load([[OLD]],
// CHECK:         [[MOVED:%\w+]] = tile.load([[NEW]], {{.*}} : vector<4xf32>
// CHECK:         tile.store([[MOVED]], [[OLD]],
// CHECK:       }
// CHECK-NOT:   scf.if
// CHECK:       tile.load([[OLD]],

// RUN: tilewright opt %s -p tile-pipeline --split-input-file --verify-diagnostics

// expected-error @below {{'use' would run before 'copy', which writes 'tile' first}}
tile.kernel() {name = "too early", dims = [], workgroups = 1} ({
^bb0(%source: memref<?xf32>, %count: i32):
  tile.pipeline(%count) {name = "tiles"} ({
  ^bb1(%k: i32):
    %tile = tile.shared() {name = "tile"} : memref<32xf32>
    tile.statement() {name = "copy", stage = 1, order = 0} ({
      tile.async_copy(%tile, %k, %source, %k)
    })
    tile.statement() {name = "use", stage = 0, order = 1} ({
      %x = tile.load(%tile, %k) : f32
    })
  })
})

// -----

tile.kernel() {name = "loose", dims = [], workgroups = 1} ({
^bb0(%count: i32):
  // expected-error @below {{tile.barrier must be inside a statement}}
  tile.pipeline(%count) {name = "tiles"} ({
  ^bb1(%k: i32):
    tile.barrier()
  })
})

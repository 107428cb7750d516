// RUN: tilewright opt %s -p "hal-repeat-dispatches{count=2}" | filecheck %s

func.func @repeat(%a: memref<8xf32>, %b: memref<8xf32>, %flag: i1, %n: index) {
  hal.command_buffer() ({
    hal.copy(%b, %a)
    hal.barrier()
    hal.dispatch(%a, %b) {kernel = "top", dims = [], workgroups = 2} from ["a node"]
  })
  scf.for %i = %n to %n step %n {
    scf.if %flag {
      hal.command_buffer() ({
        hal.dispatch(%b) {kernel = "nested", dims = [], workgroups = 1}
      })
    }
  }
  func.return
}

// CHECK:      hal.command_buffer
// CHECK-NEXT:   hal.copy(%b, %a)
// CHECK-NEXT:   hal.barrier
// CHECK-NEXT:   hal.dispatch(%a, %b) {kernel = "top"{{.*}} from ["a node"]
// CHECK-NEXT:   hal.barrier
// CHECK-NEXT:   hal.dispatch(%a, %b) {kernel = "top"{{.*}} from ["a node"]
// CHECK-NEXT:   hal.barrier
// CHECK-NEXT: }
// CHECK:      scf.if
// CHECK-NEXT:   hal.command_buffer
// CHECK-NEXT:     hal.dispatch(%b) {kernel = "nested"
// CHECK-NEXT:     hal.barrier
// CHECK-NEXT:     hal.dispatch(%b) {kernel = "nested"
// CHECK-NEXT:     hal.barrier
// CHECK-NEXT:   }

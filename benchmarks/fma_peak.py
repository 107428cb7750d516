"""Measure how many f32 operations a second the host can do, with a loop of nothing but FMAs."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
from llvmlite import ir

STEPS = 20_000_000
TRIES = 8


def vector_unit() -> tuple[int, int]:
    """The f32 lanes of the widest vector, and the number of such registers."""
    features = llvm.get_host_cpu_features()
    return (16, 32) if features.get("avx512f") else (8, 16) if features.get("avx2") else (4, 32)


def fma_loop(lanes: int, chains: int) -> ir.Module:
    """`void spin(vector *memory, i64 steps)`. Chains start and end in memory, so none can be merged."""
    module, vector, count = ir.Module(), ir.VectorType(ir.FloatType(), lanes), ir.IntType(64)
    fma = ir.Function(module, ir.FunctionType(vector, [vector] * 3), f"llvm.fma.v{lanes}f32")
    spin = ir.Function(module, ir.FunctionType(ir.VoidType(), [vector.as_pointer(), count]), "spin")
    memory, steps = spin.args
    entry, loop, done = (spin.append_basic_block() for _ in range(3))

    builder = ir.IRBuilder(entry)
    places = [builder.gep(memory, [count(index)]) for index in range(chains + 1)]
    factor, *starts = (builder.load(place, align=4) for place in places)
    builder.branch(loop)

    builder.position_at_end(loop)
    step, sums = builder.phi(count), [builder.phi(vector) for _ in starts]
    following = builder.add(step, count(1))
    updated = [builder.call(fma, [factor, factor, total]) for total in sums]
    for phi, first, later in zip([step, *sums], [count(0), *starts], [following, *updated], strict=True):
        phi.add_incoming(first, entry)
        phi.add_incoming(later, loop)
    builder.cbranch(builder.icmp_signed("<", following, steps), loop, done)

    builder.position_at_end(done)
    for total, place in zip(updated, places[1:], strict=True):
        builder.store(total, place, align=4)
    builder.ret_void()
    return module


def peak_gflops(threads: int) -> float:
    """The best of several tries, with all threads running at once."""
    lanes, registers = vector_unit()
    chains = registers * 3 // 4
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), jit=True
    )
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(str(fma_loop(lanes, chains))), machine)
    engine.finalize_object()
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(engine.get_function_address("spin"))

    floats = lanes * (chains + 1)
    memories = [(ctypes.c_float * floats)(*[0.001] * floats) for _ in range(threads)]
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(TRIES):
            start = time.perf_counter()
            list(pool.map(spin, memories, [STEPS] * threads))
            times.append(time.perf_counter() - start)
    return 2 * lanes * chains * STEPS * threads / min(times) / 1e9

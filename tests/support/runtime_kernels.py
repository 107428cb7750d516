"""Tiny hand-written kernels for each driver, and programs made of them, to test the runtime alone.

Every driver supplies these, all on 64-bit integers, with one element for each workgroup `w`:

    add      c[w] = a[w] + b[w]
    reverse  b[w] = a[dims[0] - 1 - w] + dims[1]
    count    a[w] += 1
    gather   c[w] = a[b[w]], or the status for a bad index unless 0 <= b[w] < dims[0]
    fail     the status dims[0]
"""

from functools import cache

import llvmlite.binding as llvm
import numpy as np

from tilewright.base.dtypes import DType
from tilewright.base.signature import TensorType
from tilewright.base.symbolic import symbol
from tilewright.runtime.drivers.cpu.processor import host_machine
from tilewright.runtime.program import Barrier, Binary, Copy, Dispatch, Program, Reference

KERNELS = ("add", "reverse", "count", "gather", "fail")

_CPU_BODIES = {
    "add": "%x = load i64, ptr %aw\n %y = load i64, ptr %bw\n %z = add i64 %x, %y\n store i64 %z, ptr %cw",
    "reverse": """
        %last = sub i64 %d0, 1
        %i = sub i64 %last, %w
        %p = getelementptr i64, ptr %a, i64 %i
        %x = load i64, ptr %p
        %y = add i64 %x, %d1
        store i64 %y, ptr %bw""",
    "count": "atomicrmw add ptr %aw, i64 1 monotonic",
    "gather": """
        %i = load i64, ptr %bw
        %inside = icmp ult i64 %i, %d0
        br i1 %inside, label %good, label %bad
      bad:
        store i32 1, ptr %status
        ret void
      good:
        %p = getelementptr i64, ptr %a, i64 %i
        %x = load i64, ptr %p
        store i64 %x, ptr %cw""",
    "fail": "%x = trunc i64 %d0 to i32\n store i32 %x, ptr %status",
    # a[w] is the scratch's address, b[w] how many workgroups it has served. It naps for dims[0] us.
    "witness": """
        %address = ptrtoint ptr %scratch to i64
        store i64 %address, ptr %aw
        %x = load i64, ptr %scratch
        store i64 %x, ptr %bw
        %y = add i64 %x, 1
        store i64 %y, ptr %scratch
        %rest = getelementptr i8, ptr %scratch, i64 8
        call ptr @memset(ptr %rest, i32 255, i64 %d1)
        %nap = trunc i64 %d0 to i32
        call i32 @usleep(i32 %nap)""",
    # Counts in a[0] the workgroups from dims[0] on.
    "count_late": """
        %late = icmp sge i64 %w, %d0
        br i1 %late, label %yes, label %no
      yes:
        atomicrmw add ptr %a, i64 1 monotonic
        ret void
      no:""",
    "remainder": """
        %x = load double, ptr %aw
        %y = load double, ptr %bw
        %z = call double @helper(double %x, double %y)
        store double %z, ptr %cw""",
}
CPU_KERNELS = tuple(_CPU_BODIES)
_DECLARATIONS = (
    "declare ptr @memset(ptr, i32, i64)\n declare i32 @usleep(i32)\n declare double @helper(double, double)\n"
)
_HELPER = "define double @helper(double %x, double %y) {\n %z = frem double %x, %y\n ret double %z\n}"


def _cpu_kernel(name, body):
    """Wrap a body, after loading those of the bindings a, b, c and the dims d0, d1 that it uses."""
    words = body.replace(",", " ").replace(")", " ").split()
    lines = [f"define void @{name}(ptr %bindings, ptr %dims, i64 %w, ptr %scratch, ptr %status) {{"]
    for index, binding in enumerate(["%a", "%b", "%c"]):
        if binding in words or f"{binding}w" in words:
            lines.append(f"{binding}.at = getelementptr ptr, ptr %bindings, i64 {index}")
            lines.append(f"{binding} = load ptr, ptr {binding}.at")
            lines.append(f"{binding}w = getelementptr i64, ptr {binding}, i64 %w")
    for index, dim in enumerate(["%d0", "%d1"]):
        if dim in words:
            lines.append(f"{dim}.at = getelementptr i64, ptr %dims, i64 {index}")
            lines.append(f"{dim} = load i64, ptr {dim}.at")
    return "\n".join([*lines, body, "ret void", "}\n"])


@cache
def cpu_binary():
    kernels = _DECLARATIONS + "".join(_cpu_kernel(name, body) for name, body in _CPU_BODIES.items())
    images = tuple(host_machine().emit_object(llvm.parse_assembly(text)) for text in (kernels, _HELPER))
    return Binary("cpu", llvm.get_process_triple(), (), images)


_PTX_KERNELS = {
    "add": (
        "a b c",
        "ld.global.u64 %x, [%aw]; ld.global.u64 %y, [%bw]; add.s64 %x, %x, %y; st.global.u64 [%cw], %x;",
    ),
    "reverse": (
        "a b d0 d1",
        """sub.s64 %x, %d0, %w; mad.lo.s64 %x, %x, 8, %a; ld.global.u64 %y, [%x+-8];
        add.s64 %y, %y, %d1; st.global.u64 [%bw], %y;""",
    ),
    "count": ("a", "ld.global.u64 %x, [%aw]; add.s64 %x, %x, 1; st.global.u64 [%aw], %x;"),
    "gather": (
        "a b c d0",
        """ld.global.u64 %x, [%bw]; setp.ge.u64 %bad, %x, %d0; mov.u32 %word, 1;
        @%bad st.global.u32 [%status], %word; @%bad ret;
        mad.lo.s64 %x, %x, 8, %a; ld.global.u64 %y, [%x]; st.global.u64 [%cw], %y;""",
    ),
    "fail": ("d0", "cvt.u32.u64 %word, %d0; st.global.u32 [%status], %word;"),
}


def _ptx_module(name, parameters, body):
    names = [*parameters.split(), "status"]
    lines = [
        ".version 7.0\n.target sm_80\n.address_size 64",
        f".visible .entry {name}({', '.join(f'.param .u64 in_{each}' for each in names)}) {{",
        ".reg .pred %bad; .reg .b32 %word;",
        ".reg .b64 %a, %b, %c, %aw, %bw, %cw, %d0, %d1, %status, %w, %x, %y;",
        "mov.u32 %word, %ctaid.x; cvt.u64.u32 %w, %word;",
        *(f"ld.param.u64 %{each}, [in_{each}];" for each in names),
        *(f"mad.lo.s64 %{each}w, %w, 8, %{each};" for each in names if each in "abc"),
        body,
        "ret;\n}\n",
    ]
    return "\n".join(lines).encode()


def cuda_binary():
    return Binary(
        "cuda", "sm_80", (), tuple(_ptx_module(name, *kernel) for name, kernel in _PTX_KERNELS.items())
    )


_WGSL_KERNELS = {
    "add": (3, 0, "c[c0 + w] = a[a0 + w] + b[b0 + w];"),
    "reverse": (2, 2, "b[b0 + w] = a[a0 + u32(dim(0)) - 1 - w] + dim(1);"),
    "count": (1, 0, "a[a0 + w] += 1;"),
    "gather": (
        3,
        1,
        """if u64(b[b0 + w]) >= u64(dim(0)) { status[parameters[2]] = 1; return; }
        c[c0 + w] = a[a0 + u32(b[b0 + w])];""",
    ),
    "fail": (0, 1, "status[parameters[2]] = u32(dim(0));"),
}


def _wgsl_module(name, buffers, dims, body):
    names = list(enumerate("abc"[:buffers]))
    lines = [
        "const threads = 1;",
        "@group(0) @binding(0) var<storage, read> parameters: array<u32>;",
        "@group(0) @binding(1) var<storage, read_write> status: array<u32>;",
        *(f"@group(0) @binding({2 + n}) var<storage, read_write> {each}: array<i64>;" for n, each in names),
        "fn dim(n: u32) -> i64 { return i64(parameters[3 + 2 * n]) | (i64(parameters[4 + 2 * n]) << 32); }",
        f"@compute @workgroup_size(threads)\nfn {name}(at: Invocation) {{",
        "let w = at.place.y * at.grid.x + at.place.x;\nif w >= parameters[0] { return; }",
        *(f"let {each}0 = parameters[{3 + 2 * dims + n}] / 2;" for n, each in names),
        body,
        "}",
    ]
    return "\n".join(lines).encode()


def vulkan_binary():
    images = tuple(_wgsl_module(name, *kernel) for name, kernel in _WGSL_KERNELS.items())
    return Binary("vulkan", "wgsl", ("i64",), images)


def _amdgpu_kernel(name, parameters):
    names = parameters.split()
    typed = [f"{'ptr' if each in 'abc' else 'i64'} %{each}" for each in names]
    lines = [
        f"define amdgpu_kernel void @{name}({', '.join([*typed, 'ptr %status'])}) {{",
        "%id = call i32 @llvm.amdgcn.workgroup.id.x()\n%w = zext i32 %id to i64",
        *(f"%{each}w = getelementptr i64, ptr %{each}, i64 %w" for each in names if each in "abc"),
    ]
    return "\n".join([*lines, _CPU_BODIES[name], "ret void", "}\n"])


def rocm_binary(name="rocm"):
    from tilewright.targets import find_target, full_name, rocm

    target = find_target(full_name(name))
    text = "".join(_amdgpu_kernel(kernel, parameters) for kernel, (parameters, _) in _PTX_KERNELS.items())
    return Binary("rocm", target.architecture, (), (target.code_object(text + rocm.MODULE_FLAGS),))


BINARIES = {
    "cpu": cpu_binary,
    "cuda": cuda_binary,
    "cuda-sim": cuda_binary,
    "rocm": rocm_binary,
    "vulkan": vulkan_binary,
}
"""By the name of the device that runs them."""

N = symbol("n")


def slots(*numbers):
    return tuple(Reference(number) for number in numbers)


def program(inputs, outputs, commands, *, requirements=(), arena_bytes=0, weights=()):
    data = np.array(weights, np.int64).view(np.uint8)
    outputs = tuple(outputs.items())
    return Program("cpu", inputs, outputs, requirements, tuple(commands), arena_bytes, cpu_binary(), data)


def add_program(size=N):
    """sum = a + b"""
    vector = TensorType(DType.i64, (size,))
    return program({"a": vector, "b": vector}, {"sum": vector}, [Dispatch("add", slots(2, 3, 4), (), size)])


TABLE = np.arange(10, 20)


def lookup_program():
    """found = TABLE[ids], through the arena; flipped = found[::-1] + 1"""
    vector = TensorType(DType.i64, (N,))
    commands = [
        Dispatch("gather", slots(0, 2, 1), (len(TABLE),), N, nodes=("embed/Gather", "embed/Cast")),
        Barrier(),
        Copy(Reference(1), Reference(3), 8 * N),
        Dispatch("reverse", slots(1, 4), (N, 1), N),
    ]
    outputs = {"found": vector, "flipped": vector}
    return program({"ids": vector}, outputs, commands, arena_bytes=8 * N, weights=TABLE)


def identity_program(dtype, shape):
    tensor = TensorType(dtype, shape)
    return program({"x": tensor}, {"y": tensor}, [Copy(Reference(2), Reference(3), tensor.bytes)])

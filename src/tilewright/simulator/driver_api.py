"""A stand-in for the part of `cuda.bindings.driver` that the CUDA driver uses, with the same signatures.

Where CUDA leaves a result undefined, this refuses. Unlike a GPU, it stays usable after a fault, and
`cuGetErrorString` tells what the thread's last failure was.
"""

import ctypes
from typing import Any

from tilewright.base.cached import cached_property
from tilewright.base.errors import Error
from tilewright.simulator import driver_types as types
from tilewright.simulator.driver_objects import (
    Context,
    Device,
    Event,
    Function,
    Graph,
    GraphExec,
    LoadedModule,
    Node,
    Stream,
    Work,
)
from tilewright.simulator.driver_state import DeviceState, Size, UInt, UInt8, UInt16, entry
from tilewright.simulator.driver_types import CUresult, Refusal, require
from tilewright.simulator.memory import OutOfMemory
from tilewright.simulator.module import MAX_GRID, Module
from tilewright.simulator.tensor_maps import ELEMENT_BYTES, MAP_BYTES, MAX_RANK, ROW_BYTES, TiledMap


class DriverApi(DeviceState):
    def __getattr__(self, name: str) -> Any:
        """The enums and structs."""
        return getattr(types, name)

    @entry("nothing")
    def cuInit(self, Flags: UInt) -> None:
        require(Flags == 0, "the flags must be 0")
        self._initialised = True

    @entry("nothing")
    def cuDriverGetVersion(self) -> int:
        return self.version

    @entry("nothing")
    def cuGetErrorString(self, error: CUresult) -> bytes:
        return self._thread.reason.encode()

    @entry("init")
    def cuDeviceGetCount(self) -> int:
        return 1

    @entry("init")
    def cuDeviceGet(self, ordinal: int) -> Device:
        require(ordinal == 0, "there is one device", CUresult.CUDA_ERROR_INVALID_DEVICE)
        return self._device

    @entry("init")
    def cuDeviceGetName(self, length: int, dev: Device) -> bytes:
        return b"PTX simulator".ljust(length, b"\0")[:length]

    @entry("init")
    def cuDeviceTotalMem(self, dev: Device) -> int:
        return self.memory.capacity

    @entry("init")
    def cuDeviceGetAttribute(self, attrib: types.CUdevice_attribute, dev: Device) -> int:
        kind = types.CUdevice_attribute
        return {
            kind.CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: MAX_GRID[0],
            kind.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: self.multiprocessors,
            kind.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: self.capability[0],
            kind.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: self.capability[1],
            kind.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: self.shared_bytes,
        }[attrib]

    @entry("init")
    def cuDevicePrimaryCtxRetain(self, dev: Device) -> Context:
        self._context.retained += 1
        return self._context

    @entry("init")
    def cuDevicePrimaryCtxRelease(self, dev: Device) -> None:
        require(self._context.retained, "it is not retained", CUresult.CUDA_ERROR_INVALID_CONTEXT)
        self._context.retained -= 1
        if not self._context.retained:
            self._context.destroyed, self._context = True, Context()

    @entry("init")
    def cuCtxPushCurrent(self, ctx: Context) -> None:
        self._thread.contexts.append(ctx)

    @entry()
    def cuCtxPopCurrent(self) -> Context:
        return self._thread.contexts.pop()

    @entry()
    def cuMemAlloc(self, bytesize: Size) -> int:
        require(bytesize, "the size is 0")
        try:
            return self.memory.allocate(bytesize)
        except (OutOfMemory, MemoryError) as failure:
            raise Refusal(CUresult.CUDA_ERROR_OUT_OF_MEMORY, str(failure)) from None

    @entry()
    def cuMemFree(self, dptr: Size) -> None:
        self.memory.free(dptr)

    @entry()
    def cuMemHostAlloc(self, bytesize: Size, Flags: UInt) -> int:
        require(bytesize and Flags == 0, "the size is 0, or a flag is set")
        return self._pin(bytesize)

    @entry()
    def cuMemFreeHost(self, p: Size) -> None:
        require(self.pinned.pop(p, None) is not None, "no pinned allocation starts there")

    @entry()
    def cuMemcpyHtoDAsync(self, dstDevice: Size, srcHost: Size, ByteCount: Size, hStream: Stream) -> None:
        work = self._copy(
            lambda: self.memory.view(dstDevice, ByteCount), lambda: self._host(srcHost, ByteCount)
        )
        hStream.queue.append(work)

    @entry()
    def cuMemcpyDtoHAsync(self, dstHost: Size, srcDevice: Size, ByteCount: Size, hStream: Stream) -> None:
        work = self._copy(
            lambda: self._host(dstHost, ByteCount), lambda: self.memory.view(srcDevice, ByteCount)
        )
        hStream.queue.append(work)

    @entry()
    def cuMemcpyDtoDAsync(self, dstDevice: Size, srcDevice: Size, ByteCount: Size, hStream: Stream) -> None:
        hStream.queue.append(self._device_copy(dstDevice, srcDevice, ByteCount))

    @entry()
    def cuMemsetD8Async(self, dstDevice: Size, uc: UInt8, N: Size, hStream: Stream) -> None:
        hStream.queue.append(self._memset(dstDevice, 0, uc, 1, N, 1))

    @entry()
    def cuMemsetD16Async(self, dstDevice: Size, us: UInt16, N: Size, hStream: Stream) -> None:
        hStream.queue.append(self._memset(dstDevice, 0, us, 2, N, 1))

    @entry()
    def cuMemsetD32Async(self, dstDevice: Size, ui: UInt, N: Size, hStream: Stream) -> None:
        hStream.queue.append(self._memset(dstDevice, 0, ui, 4, N, 1))

    @entry()
    def cuMemsetD2D32Async(
        self, dstDevice: Size, dstPitch: Size, ui: UInt, Width: Size, Height: Size, hStream: Stream
    ) -> None:
        hStream.queue.append(self._memset(dstDevice, dstPitch, ui, 4, Width, Height))

    @entry()
    def cuStreamCreate(self, Flags: UInt) -> Stream:
        require(Flags == self.CUstream_flags.CU_STREAM_NON_BLOCKING, "there is no default stream to wait for")
        return self._create(Stream())

    @entry()
    def cuStreamDestroy(self, hStream: Stream) -> None:
        self._destroy(hStream)

    @entry()
    def cuStreamSynchronize(self, hStream: Stream) -> None:
        hStream.synchronize()

    @entry()
    def cuEventCreate(self, Flags: UInt) -> Event:
        require(Flags in list(self.CUevent_flags), "the flags are unknown")
        return self._create(Event(timed=Flags == self.CUevent_flags.CU_EVENT_DEFAULT))

    @entry()
    def cuEventDestroy(self, hEvent: Event) -> None:
        self._destroy(hEvent)

    @entry()
    def cuEventRecord(self, hEvent: Event, hStream: Stream) -> None:
        hStream.record(hEvent)

    @entry()
    def cuEventSynchronize(self, hEvent: Event) -> None:
        if (moment := hEvent.moment) is not None:
            moment.reach()
            require(moment.fault is None, moment.fault or "", CUresult.CUDA_ERROR_LAUNCH_FAILED)

    @entry()
    def cuEventElapsedTime(self, hStart: Event, hEnd: Event) -> float:
        start, end = hStart.moment, hEnd.moment
        if start is None or end is None or not (hStart.timed and hEnd.timed):
            raise Refusal(CUresult.CUDA_ERROR_INVALID_HANDLE, "an event is untimed, or was never recorded")
        if start.nanoseconds is None or end.nanoseconds is None:
            raise Refusal(CUresult.CUDA_ERROR_NOT_READY, "an event has not been reached")
        require(
            not (start.fault or end.fault), start.fault or end.fault or "", CUresult.CUDA_ERROR_LAUNCH_FAILED
        )
        return (end.nanoseconds - start.nanoseconds) / 1e6

    @entry()
    def cuModuleLoadDataEx(
        self, image: bytes, numOptions: UInt, options: list[types.CUjit_option], optionValues: list[Any]
    ) -> LoadedModule:
        require(numOptions == len(options) == len(optionValues), "the options are miscounted")
        require(image.endswith(b"\0"), "PTX must end with a zero byte")
        try:
            module = Module(image[:-1].decode(errors="replace"), self.memory)
        except Error as failure:
            raise Refusal(CUresult.CUDA_ERROR_INVALID_PTX, str(failure)) from None
        if module.version > self.newest_ptx:
            module.unload()
            reason = "PTX {}.{} is newer than {}.{}".format(*module.version, *self.newest_ptx)
            raise Refusal(CUresult.CUDA_ERROR_UNSUPPORTED_PTX_VERSION, reason)
        return self._create(LoadedModule(module))

    @entry()
    def cuModuleUnload(self, hmod: LoadedModule) -> None:
        hmod.module.unload()
        self._destroy(hmod)

    @entry()
    def cuModuleGetFunction(self, hmod: LoadedModule, name: bytes) -> Function:
        text = name.decode()
        require(text in hmod.module.kernels, f"there is no kernel {text!r}", CUresult.CUDA_ERROR_NOT_FOUND)
        return hmod.functions.setdefault(text, Function(hmod, hmod.module.kernels[text]))

    @entry()
    def cuFuncGetAttribute(self, attrib: types.CUfunction_attribute, hfunc: Function) -> int:
        kind = types.CUfunction_attribute
        return {
            kind.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: hfunc.kernel.max_threads,
            kind.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: hfunc.kernel.static_shared_bytes,
            kind.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: hfunc.dynamic_shared_limit,
        }[attrib]

    @entry()
    def cuFuncSetAttribute(self, hfunc: Function, attrib: types.CUfunction_attribute, value: int) -> None:
        kind = types.CUfunction_attribute
        require(attrib is kind.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, "it is read-only")
        require(0 <= value <= self.shared_bytes - hfunc.kernel.static_shared_bytes, "it is over the limit")
        hfunc.dynamic_shared_limit = value

    @entry("nothing")
    def cuGetProcAddress(self, symbol: bytes, cudaVersion: int, flags: Size) -> int:
        require(symbol == b"cuTensorMapEncodeTiled" and cudaVersion == 12000 and flags == 0, "it is unknown")
        return int(ctypes.cast(self._encode_in_c, ctypes.c_void_p).value or 0)

    @cached_property
    def _encode_in_c(self) -> Any:
        parameters = [ctypes.c_size_t, *[ctypes.c_int] * 2, *[ctypes.c_size_t] * 5, *[ctypes.c_int] * 4]
        return ctypes.CFUNCTYPE(ctypes.c_int, *parameters)(
            lambda *given: self.cuTensorMapEncodeTiled(*given)[0]
        )

    @entry()
    def cuTensorMapEncodeTiled(
        self,
        tensorMap: Size,
        tensorDataType: int,
        tensorRank: UInt,
        globalAddress: Size,
        sizes: Size,
        strides: Size,
        box: Size,
        steps: Size,
        interleave: int,
        swizzle: int,
        l2Promotion: int,
        oobFill: int,
    ) -> None:
        """It alone has C's signature, with pointers."""
        require(tensorMap % 64 == 0, "the map must lie at a multiple of 64 bytes")
        require(1 <= tensorRank <= MAX_RANK, "the rank must be from 1 to 5")
        for mode, kind in (
            (tensorDataType, types.CUtensorMapDataType),
            (interleave, types.CUtensorMapInterleave),
            (swizzle, types.CUtensorMapSwizzle),
            (l2Promotion, types.CUtensorMapL2promotion),
            (oobFill, types.CUtensorMapFloatOOBfill),
        ):
            require(mode in list(kind), f"{mode} is no {kind.__name__} that the simulator has")
        globalDim = list((ctypes.c_uint64 * tensorRank).from_address(sizes))
        globalStrides = list((ctypes.c_uint64 * (tensorRank - 1)).from_address(strides))
        boxDim, elementStrides = (list((ctypes.c_uint32 * tensorRank).from_address(x)) for x in (box, steps))
        require(globalAddress and globalAddress % 16 == 0, "the address is null, or no multiple of 16")
        require(all(1 <= size <= 2**32 for size in globalDim), "a size must be from 1 to 2^32")
        require(
            all(0 <= stride < 2**40 and stride % 16 == 0 for stride in globalStrides),
            "a stride must be a multiple of 16 below 2^40",
        )
        require(all(1 <= extent <= 256 for extent in boxDim), "an extent of the box must be from 1 to 256")
        # CUDA also takes narrower rows and element strides up to 8.
        require(boxDim[0] * ELEMENT_BYTES == ROW_BYTES, "a row of the box must have the swizzle's 128 bytes")
        require(set(elementStrides) == {1}, "the element strides must be 1")
        tiled = TiledMap(globalAddress, tuple(globalDim), (ELEMENT_BYTES, *globalStrides), tuple(boxDim))
        ctypes.memmove(tensorMap, tiled.encode().ljust(MAP_BYTES, b"\0"), MAP_BYTES)

    @entry()
    def cuLaunchKernel(
        self,
        f: Function,
        gridDimX: UInt,
        gridDimY: UInt,
        gridDimZ: UInt,
        blockDimX: UInt,
        blockDimY: UInt,
        blockDimZ: UInt,
        sharedMemBytes: UInt,
        hStream: Stream,
        kernelParams: Size,
        extra: Size,
    ) -> None:
        require(extra == 0, "arguments come through kernelParams")
        shape = (gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ)
        hStream.queue.append(
            self._launch(types.CUDA_KERNEL_NODE_PARAMS(f, *shape, sharedMemBytes, kernelParams))
        )

    @entry()
    def cuGraphCreate(self, flags: UInt) -> Graph:
        require(flags == 0, "the flags must be 0")
        return self._create(Graph())

    @entry()
    def cuGraphDestroy(self, hGraph: Graph) -> None:
        self._destroy(hGraph)

    @entry()
    def cuGraphAddEmptyNode(self, hGraph: Graph, dependencies: list[Node], numDependencies: Size) -> Node:
        return self._add(hGraph, dependencies, numDependencies, "empty", None)

    @entry()
    def cuGraphAddEventRecordNode(
        self, hGraph: Graph, dependencies: list[Node], numDependencies: Size, event: Event
    ) -> Node:
        return self._add(hGraph, dependencies, numDependencies, "event", event)

    @entry()
    def cuGraphAddKernelNode(
        self,
        hGraph: Graph,
        dependencies: list[Node],
        numDependencies: Size,
        nodeParams: types.CUDA_KERNEL_NODE_PARAMS,
    ) -> Node:
        work = self._launch(nodeParams)
        return self._add(hGraph, dependencies, numDependencies, "kernel", work, nodeParams.func)

    @entry()
    def cuGraphAddDependencies(
        self,
        hGraph: Graph,
        from_: list[Node],
        to: list[Node],
        edgeData: list[types.CUgraphEdgeData],
        numDependencies: Size,
    ) -> None:
        """Only for dependent launches."""
        require(numDependencies == len(from_) == len(to) == len(edgeData), "the edges are miscounted")
        for first, second, edge in zip(from_, to, edgeData, strict=True):
            require(first.parent is second.parent is hGraph, "a node is in another graph")
            require(
                first.kind == second.kind == "kernel" and edge == types.CUgraphEdgeData(1, 0, 1), "wrong edge"
            )
            require(
                isinstance(second.fixed, Function) and second.fixed.kernel.waits, "the kernel never waits"
            )
            second.after.append(first)

    @entry()
    def cuGraphAddMemcpyNode(
        self,
        hGraph: Graph,
        dependencies: list[Node],
        numDependencies: Size,
        copyParams: types.CUDA_MEMCPY3D,
        ctx: Context,
    ) -> Node:
        return self._add(hGraph, dependencies, numDependencies, "memcpy", self._memcpy(copyParams))

    @entry()
    def cuGraphAddMemsetNode(
        self,
        hGraph: Graph,
        dependencies: list[Node],
        numDependencies: Size,
        memsetParams: types.CUDA_MEMSET_NODE_PARAMS,
        ctx: Context,
    ) -> Node:
        return self._add(hGraph, dependencies, numDependencies, "memset", *self._memset_node(memsetParams))

    @entry()
    def cuGraphInstantiate(self, hGraph: Graph, flags: Size) -> GraphExec:
        require(flags == 0, "the flags must be 0")
        return self._create(GraphExec(hGraph))

    @entry()
    def cuGraphExecKernelNodeSetParams(
        self, hGraphExec: GraphExec, hNode: Node, nodeParams: types.CUDA_KERNEL_NODE_PARAMS
    ) -> None:
        hGraphExec.update(hNode, "kernel", self._launch(nodeParams), nodeParams.func)

    @entry()
    def cuGraphExecMemcpyNodeSetParams(
        self, hGraphExec: GraphExec, hNode: Node, copyParams: types.CUDA_MEMCPY3D, ctx: Context
    ) -> None:
        hGraphExec.update(hNode, "memcpy", self._memcpy(copyParams))

    @entry()
    def cuGraphExecMemsetNodeSetParams(
        self, hGraphExec: GraphExec, hNode: Node, memsetParams: types.CUDA_MEMSET_NODE_PARAMS, ctx: Context
    ) -> None:
        hGraphExec.update(hNode, "memset", *self._memset_node(memsetParams))

    @entry()
    def cuGraphLaunch(self, hGraphExec: GraphExec, hStream: Stream) -> None:
        hGraphExec.launch(hStream)

    @entry()
    def cuGraphExecDestroy(self, hGraphExec: GraphExec) -> None:
        self._destroy(hGraphExec)

    def _memset_node(self, node: types.CUDA_MEMSET_NODE_PARAMS) -> tuple[Work, object]:
        extent = (node.elementSize, node.width, node.height)
        return self._memset(node.dst, node.pitch, node.value, *extent), (node.pitch, *extent)


SIMULATED = DriverApi()
"""What answers for the device `cuda-sim`."""

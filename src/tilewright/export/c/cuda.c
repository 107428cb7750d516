/* CUDA's driver API, in the GPU's primary context, which other libraries share. */

#include <cuda.h>

typedef CUstream gpu_stream;
typedef CUmodule gpu_module;
typedef CUfunction gpu_function;
typedef struct {
    CUdevice device;
    CUcontext context;
    bool is_current;
} gpu_context;

#define ADDRESS(pointer) ((CUdeviceptr)(uintptr_t)(pointer))
#define TRY(call) (void)(failure || succeeded(call, #call))

static bool succeeded(CUresult result, const char *call) {
    const char *reason;
    if (!result) return true;
    if (cuGetErrorString(result, &reason)) reason = "unknown error";
    fail(result == CUDA_ERROR_OUT_OF_MEMORY ? TILEWRIGHT_OUT_OF_MEMORY : TILEWRIGHT_DEVICE_FAILED,
        "%.*s failed with code %d: %s", (int)strcspn(call, "("), call, (int)result, reason);
    return false;
}

static void gpu_open(gpu_context *gpu, int number) {
    int version = 0;
    TRY(cuInit(0));
    TRY(cuDriverGetVersion(&version));
    if (!failure && version < 11040)
        fail(TILEWRIGHT_DEVICE_FAILED, "this NVIDIA driver miscompiles unrolled loops: upgrade it to 11.4 or later");
    TRY(cuDeviceGet(&gpu->device, number));
    TRY(cuDevicePrimaryCtxRetain(&gpu->context, gpu->device));
}

static void gpu_close(gpu_context *gpu) {
    if (gpu->context) cuDevicePrimaryCtxRelease(gpu->device);
}

static void gpu_enter(gpu_context *gpu) {
    gpu->is_current = gpu->context && succeeded(cuCtxPushCurrent(gpu->context), "cuCtxPushCurrent");
}

static void gpu_leave(gpu_context *gpu) {
    CUcontext popped;
    if (gpu->is_current) cuCtxPopCurrent(&popped);
    gpu->is_current = false;
}

static void gpu_create_stream(gpu_stream *stream) { TRY(cuStreamCreate(stream, CU_STREAM_NON_BLOCKING)); }
static void gpu_destroy_stream(gpu_stream stream) { cuStreamDestroy(stream); }
static void gpu_wait(gpu_stream stream) { succeeded(cuStreamSynchronize(stream), "cuStreamSynchronize"); }
static void gpu_load(gpu_module *module, const char *image) { TRY(cuModuleLoadData(module, image)); }
static void gpu_unload(gpu_module module) { cuModuleUnload(module); }
static void gpu_free(void *memory) { cuMemFree(ADDRESS(memory)); }

static void *gpu_allocate(size_t bytes) {
    CUdeviceptr address = 0;
    TRY(cuMemAlloc(&address, bytes));
    return (void *)(uintptr_t)address;
}

/* Beyond 48 KB of shared memory a kernel must opt in. This sets a limit only: a launch says what it uses. */
static void gpu_find(gpu_context *gpu, gpu_function *function, gpu_module module, const char *name) {
    int most = 0, fixed = 0;
    TRY(cuModuleGetFunction(function, module, name));
    TRY(cuDeviceGetAttribute(&most, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, gpu->device));
    TRY(cuFuncGetAttribute(&fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, *function));
    TRY(cuFuncSetAttribute(*function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most - fixed));
}

static void gpu_upload(void *target, const void *source, size_t bytes, gpu_stream stream) {
    TRY(cuMemcpyHtoDAsync(ADDRESS(target), source, bytes, stream));
}

static void gpu_download(void *target, const void *source, size_t bytes, gpu_stream stream) {
    TRY(cuMemcpyDtoHAsync(target, ADDRESS(source), bytes, stream));
}

static void gpu_copy(void *target, void *source, size_t bytes, gpu_stream stream) {
    TRY(cuMemcpyDtoDAsync(ADDRESS(target), ADDRESS(source), bytes, stream));
}

static void gpu_fill(void *target, uint32_t bits, int width, size_t count, gpu_stream stream) {
    if (width == 1) TRY(cuMemsetD8Async(ADDRESS(target), (uint8_t)bits, count, stream));
    if (width == 2) TRY(cuMemsetD16Async(ADDRESS(target), (uint16_t)bits, count, stream));
    if (width == 4) TRY(cuMemsetD32Async(ADDRESS(target), bits, count, stream));
}

static void gpu_launch(gpu_function function, int64_t blocks, unsigned threads, unsigned shared_bytes,
    gpu_stream stream, void **arguments) {
    tilewrightCheck(blocks, 1, INT32_MAX, "a kernel's number of blocks");
    TRY(cuLaunchKernel(function, (unsigned)blocks, 1, 1, threads, 1, 1, shared_bytes, stream, arguments, NULL));
}

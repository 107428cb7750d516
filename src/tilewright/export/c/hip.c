/* HIP. */

#ifndef __HIP_PLATFORM_AMD__
#define __HIP_PLATFORM_AMD__
#endif
#include <hip/hip_runtime_api.h>

typedef hipStream_t gpu_stream;
typedef hipModule_t gpu_module;
typedef hipFunction_t gpu_function;
typedef struct {
    int device, callers_device;
    bool is_open, is_current;
} gpu_context;

#define TRY(call) (void)(failure || succeeded(call, #call))

static bool succeeded(hipError_t result, const char *call) {
    if (result)
        fail(result == hipErrorOutOfMemory ? TILEWRIGHT_OUT_OF_MEMORY : TILEWRIGHT_DEVICE_FAILED,
            "%.*s failed with code %d: %s", (int)strcspn(call, "("), call, (int)result, hipGetErrorString(result));
    return !result;
}

static void gpu_open(gpu_context *gpu, int number) {
    TRY(hipInit(0));
    gpu->device = number;
    gpu->is_open = !failure;
}

static void gpu_close(gpu_context *gpu) { (void)gpu; }

static void gpu_enter(gpu_context *gpu) {
    gpu->is_current = gpu->is_open && succeeded(hipGetDevice(&gpu->callers_device), "hipGetDevice") &&
                      succeeded(hipSetDevice(gpu->device), "hipSetDevice");
}

static void gpu_leave(gpu_context *gpu) {
    if (gpu->is_current) (void)hipSetDevice(gpu->callers_device);
    gpu->is_current = false;
}

static void gpu_create_stream(gpu_stream *stream) { TRY(hipStreamCreateWithFlags(stream, hipStreamNonBlocking)); }
static void gpu_destroy_stream(gpu_stream stream) { (void)hipStreamDestroy(stream); }
static void gpu_wait(gpu_stream stream) { succeeded(hipStreamSynchronize(stream), "hipStreamSynchronize"); }
static void gpu_load(gpu_module *module, const char *image) { TRY(hipModuleLoadData(module, image)); }
static void gpu_unload(gpu_module module) { (void)hipModuleUnload(module); }
static void gpu_free(void *memory) { (void)hipFree(memory); }

static void *gpu_allocate(size_t bytes) {
    void *memory = NULL;
    TRY(hipMalloc(&memory, bytes));
    return memory;
}

static void gpu_find(gpu_context *gpu, gpu_function *function, gpu_module module, const char *name) {
    (void)gpu;
    TRY(hipModuleGetFunction(function, module, name));
}

static void gpu_upload(void *target, const void *source, size_t bytes, gpu_stream stream) {
    TRY(hipMemcpyAsync(target, source, bytes, hipMemcpyHostToDevice, stream));
}

static void gpu_download(void *target, const void *source, size_t bytes, gpu_stream stream) {
    TRY(hipMemcpyAsync(target, source, bytes, hipMemcpyDeviceToHost, stream));
}

static void gpu_copy(void *target, void *source, size_t bytes, gpu_stream stream) {
    TRY(hipMemcpyAsync(target, source, bytes, hipMemcpyDeviceToDevice, stream));
}

static void gpu_fill(void *target, uint32_t bits, int width, size_t count, gpu_stream stream) {
    if (width == 1) TRY(hipMemsetD8Async(target, (uint8_t)bits, count, stream));
    if (width == 2) TRY(hipMemsetD16Async(target, (uint16_t)bits, count, stream));
    if (width == 4) TRY(hipMemsetD32Async(target, (int)bits, count, stream));
}

/* HIP counts a grid's threads, not its blocks, in 32 bits. */
static void gpu_launch(gpu_function function, int64_t blocks, unsigned threads, unsigned shared_bytes,
    gpu_stream stream, void **arguments) {
    tilewrightCheck(blocks, 1, UINT32_MAX / threads, "a kernel's number of blocks");
    TRY(hipModuleLaunchKernel(function, (unsigned)blocks, 1, 1, threads, 1, 1, shared_bytes, stream, arguments,
        NULL));
}

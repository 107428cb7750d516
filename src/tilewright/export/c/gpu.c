/* A GPU. All work goes to one stream, so memory may be used again as soon as its last use is queued. */

#define mgpuStreamCreate PRIVATE(mgpuStreamCreate)
#define mgpuStreamSynchronize PRIVATE(mgpuStreamSynchronize)
#define mgpuStreamDestroy PRIVATE(mgpuStreamDestroy)
#define mgpuMemAlloc PRIVATE(mgpuMemAlloc)
#define mgpuMemFree PRIVATE(mgpuMemFree)
#define mgpuMemcpy PRIVATE(mgpuMemcpy)
#define mgpuMemset8 PRIVATE(mgpuMemset8)
#define mgpuMemset16 PRIVATE(mgpuMemset16)
#define mgpuMemset32 PRIVATE(mgpuMemset32)
#define mgpuMemset64 PRIVATE(mgpuMemset64)
#define mgpuModuleGetFunction PRIVATE(mgpuModuleGetFunction)
#define mgpuLaunchKernel PRIVATE(mgpuLaunchKernel)

static int compare_with_name(const void *name, const void *kernel) {
    return strcmp((const char *)name, *(const char *const *)kernel);
}

enum { SHARES_HOST_MEMORY = false };

/* A kernel may add the words after its status to its arguments, of which CUDA allows under 32 KB. Here they are 0. */
enum { STATUS_WORDS = (32 << 10) / 4 + 4 };

@kernel_declarations@
static const struct kernel {
    const char *name;
    const char *image;
    int maps;
    void (*encode_maps)(void **arguments, void *anywhere, void **maps);
} kernels[KERNELS + 1] = {
@kernels@    {NULL, NULL, 0, NULL}
};

struct device {
    gpu_context gpu;
    gpu_stream stream;
    void *status; /* An int32 on the device, which a kernel sets when it meets a bad index. */
    gpu_module modules[KERNELS + 1]; /* Each belongs to the first kernel in its image. */
    gpu_function functions[KERNELS + 1];
};

static void enter_device(void) {
    struct device *device = current->device;
    gpu_enter(&device->gpu);
    if (device->status) gpu_fill(device->status, 0, 4, 1, device->stream);
}

static void leave_device(void) {
    if (current->device->stream) gpu_wait(current->device->stream);
    gpu_leave(&current->device->gpu);
}

static void open_device(int number) {
    struct device *device = current->device = allocate_zeros(sizeof *device);
    if (!device) return;
    gpu_open(&device->gpu, number);
    enter_device();
    gpu_create_stream(&device->stream);
    device->status = gpu_allocate(4 * STATUS_WORDS);
    gpu_fill(device->status, 0, 4, STATUS_WORDS, device->stream);
    for (int n = 0; kernels[n].name; n++) {
        int first = 0;
        while (kernels[first].image != kernels[n].image) first++;
        if (first == n) gpu_load(&device->modules[n], kernels[n].image);
        gpu_find(&device->gpu, &device->functions[n], device->modules[first], kernels[n].name);
    }
}

static void close_device(void) {
    struct device *device = current->device;
    for (int n = 0; kernels[n].name; n++)
        if (device->modules[n]) gpu_unload(device->modules[n]);
    if (device->status) gpu_free(device->status);
    if (device->stream) gpu_destroy_stream(device->stream);
    gpu_leave(&device->gpu);
    gpu_close(&device->gpu);
}

static void *allocate_on_device(size_t bytes) { return gpu_allocate(bytes ? bytes : 1); }

static void free_on_device(void *memory) {
    gpu_wait(current->device->stream);
    gpu_free(memory);
}

/* The source must last until the next wait. */
static void upload(void *target, const void *source, size_t bytes) {
    if (bytes) gpu_upload(target, source, bytes, current->device->stream);
}

static void download(void *target, const void *source, size_t bytes) {
    if (bytes) gpu_download(target, source, bytes, current->device->stream);
    gpu_wait(current->device->stream);
}

static void copy_on_device(void *target, void *source, size_t bytes) {
    gpu_copy(target, source, bytes, current->device->stream);
}

PERHAPS_UNUSED void zero_on_device(void *target, size_t bytes) { gpu_fill(target, 0, 1, bytes, current->device->stream); }

void mgpuStreamSynchronize(struct device *device) {
    int32_t status = 0;
    download(&status, device->status, sizeof status);
    if (status) fail_in_kernel();
}

void mgpuMemcpy(void *target, void *source, int64_t bytes, struct device *device) {
    if (bytes > 0) gpu_copy(target, source, bytes, device->stream);
}

/* Drivers fill with at most 32 bits. Other patterns are written once, and then doubled by copies. */
static void fill(void *target, uint64_t bits, int width, int64_t count) {
    gpu_stream stream = current->device->stream;
    uint32_t low = (uint32_t)bits, high = (uint32_t)(bits >> 32);
    if (width < 8) {
        gpu_fill(target, low, width, count, stream);
    } else if (low == high) {
        gpu_fill(target, low, 4, 2 * count, stream);
    } else {
        gpu_fill(target, low, 4, 1, stream);
        gpu_fill((char *)target + 4, high, 4, 1, stream);
        for (int64_t done = 1; done < count; done *= 2)
            gpu_copy((char *)target + 8 * done, target, 8 * smaller(done, count - done), stream);
    }
}

void *mgpuModuleGetFunction(void *module, const char *name) {
    (void)module;
    return bsearch(name, kernels, KERNELS, sizeof *kernels, compare_with_name);
}

/* Grids and blocks have one dimension. After the host program's arguments come `status` and the maps. */
void mgpuLaunchKernel(const struct kernel *kernel, intptr_t blocks, intptr_t blocks_y, intptr_t blocks_z,
    intptr_t threads, intptr_t threads_y, intptr_t threads_z, int32_t shared_bytes, struct device *device,
    void **arguments, void **extra, size_t count) {
    (void)blocks_y, (void)blocks_z, (void)threads_y, (void)threads_z, (void)extra;
    if (blocks < 1) return;
    void *all[count + 1 + kernel->maps];
    _Alignas(128) char maps[kernel->maps + 1][128];
    memcpy(all, arguments, count * sizeof *all);
    all[count] = &device->status;
    for (int n = 0; n < kernel->maps; n++) all[count + 1 + n] = maps[n];
    if (kernel->maps) kernel->encode_maps(arguments, device->status, all + count + 1);
    gpu_launch(device->functions[kernel - kernels], blocks, (unsigned)threads, shared_bytes, device->stream, all);
}

/* An exported program is one chain of work, so all its streams are the device's one, and it has no events. */

void *mgpuStreamCreate(void) { return current->device; }
void mgpuStreamDestroy(void *stream) { (void)stream; }

#define DEFINE_MEMSET(n) \
    void mgpuMemset##n(void *target, uint##n##_t bits, int64_t count, void *stream) { \
        (void)stream; \
        tilewrightMultiply(count, n / 8); \
        if (!failure && count > 0) fill(target, bits, n / 8, count); \
    }
DEFINE_MEMSET(8)
DEFINE_MEMSET(16)
DEFINE_MEMSET(32)
DEFINE_MEMSET(64)

void *mgpuMemAlloc(int64_t bytes, void *stream, bool host_shared) {
    (void)stream, (void)host_shared;
    return take(TEMPORARY, bytes);
}

void mgpuMemFree(void *memory, void *stream) {
    (void)stream;
    for (struct block *block = current->blocks; block; block = block->next)
        if (block->memory == memory) block->state = IDLE;
}

int64_t tilewrightRead(const void *source, int64_t bytes) {
    int64_t word = 0;
    if (!failure) download(&word, source, bytes);
    return failure ? 0 : word;
}

static void synchronize(void) { mgpuStreamSynchronize(current->device); }

void PRIVATE(tilewright_run)(@parameters@);

static void run_host(void **buffers, const int64_t *sizes) {
    (void)buffers, (void)sizes;
    PRIVATE(tilewright_run)(@arguments@);
}

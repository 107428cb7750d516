/* The CPU. Work has ended when its wrapper returns. It runs on the thread pool that is in @name@.o. */

#include <pthread.h>
#include <sched.h>

enum { SHARES_HOST_MEMORY = true };
enum { /* The pool's limits, and its offsets in words. */
@pool_layout@};

typedef void cpu_kernel(void **buffers, int64_t *dims, int64_t workgroup, void *scratch, int32_t *status);
cpu_kernel PRIVATE(tw_fill), PRIVATE(tw_copy);
void *PRIVATE(tw_worker)(void *lane);
int64_t PRIVATE(tw_replay)(int64_t *pool, int64_t threads, int64_t *commands, const int64_t *table,
    void *scratch, int64_t *times);

@kernel_declarations@
static const struct kernel {
    const char *name;
    cpu_kernel *code;
    int buffers;
} kernels[KERNELS + 1] = {
@kernels@    {NULL, NULL, 0}
};

struct device {
    int threads; /* The caller, and the workers that have started. */
    int64_t *pool;
    void *scratch;
    int64_t scratch_stride;
    pthread_t workers[MAX_THREADS];
};

#ifdef __x86_64__
#include <cpuid.h>

static bool has_bit(unsigned leaf, unsigned subleaf, int word, int bit) {
    unsigned words[4];
    return __get_cpuid_count(leaf, subleaf, words, words + 1, words + 2, words + 3) && words[word] >> bit & 1;
}

/* The builtin also knows whether the system saves the wide registers. Not every compiler's knows the rest. */
#define HAS_avx2 __builtin_cpu_supports("avx2")
#define HAS_avx512f __builtin_cpu_supports("avx512f")
#define HAS_fma has_bit(1, 0, 2, 12)
#define HAS_movbe has_bit(1, 0, 2, 22)
#define HAS_f16c has_bit(1, 0, 2, 29)
#define HAS_bmi has_bit(7, 0, 1, 3)
#define HAS_bmi2 has_bit(7, 0, 1, 8)
#define HAS_avx512dq has_bit(7, 0, 1, 17)
#define HAS_avx512cd has_bit(7, 0, 1, 28)
#define HAS_avx512bw has_bit(7, 0, 1, 30)
#define HAS_avx512vl has_bit(7, 0, 1, 31)
#define HAS_avx512vnni has_bit(7, 0, 2, 11)
#define HAS_avxvnni has_bit(7, 1, 0, 4)
#define HAS_lzcnt has_bit(0x80000001, 0, 2, 5)
#else
#include <sys/auxv.h>
#define HAS_neon (getauxval(AT_HWCAP) & HWCAP_ASIMD)
#define HAS_dotprod (getauxval(AT_HWCAP) & HWCAP_ASIMDDP)
#endif

#define REQUIRE(feature) \
    if (!HAS_##feature) \
    fail(TILEWRIGHT_CPU_UNSUPPORTED, "the model needs " #feature ", which this CPU lacks: export it for another")

static long read_number(const char *path, const char *format) {
    long number = 0;
    FILE *file = fopen(path, "re");
    if (file && fscanf(file, format, &number) != 1) number = 0;
    if (file) fclose(file);
    return number;
}

/* Rounded down: threads that spin past a container's quota would get the whole process throttled. */
static int usable_cores(void) {
    cpu_set_t set;
    long cores = sched_getaffinity(0, sizeof set, &set) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&set);
    long quota = read_number("/sys/fs/cgroup/cpu.max", "%ld");
    long period = read_number("/sys/fs/cgroup/cpu.max", "%*s %ld");
    if (!period) {
        quota = read_number("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "%ld");
        period = read_number("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "%ld");
    }
    if (quota > 0 && period > 0) cores = smaller(cores, quota / period);
    return (int)larger(1, smaller(cores, MAX_THREADS));
}

static int64_t *lane_of(int thread) { return current->device->pool + POOL_LANES + LANE_WORDS * thread; }

static void open_device(int threads) {
@features@    if (threads < 0 || threads > MAX_THREADS)
        fail(TILEWRIGHT_BAD_ARGUMENT, "threads must be from 0 to %d, not %d", MAX_THREADS, threads);
    if (failure) return;
    if (!threads) threads = usable_cores();
    struct device *device = current->device = allocate_zeros(sizeof *device);
    if (!device || !(device->pool = allocate_zeros(8 * (POOL_LANES + LANE_WORDS * threads)))) return;
    for (device->threads = 1; device->threads < threads; device->threads++) {
        int64_t *lane = lane_of(device->threads);
        lane[LANE_POOL] = (intptr_t)device->pool;
        pthread_mutex_init((pthread_mutex_t *)(lane + LANE_MUTEX), NULL);
        pthread_cond_init((pthread_cond_t *)(lane + LANE_CONDITION), NULL);
        int error = pthread_create(&device->workers[device->threads], NULL, PRIVATE(tw_worker), lane);
        if (error) {
            fail(TILEWRIGHT_OUT_OF_MEMORY, "cannot start a thread (%s): ask for fewer", strerror(error));
            return;
        }
    }
}

static void close_device(void) {
    struct device *device = current->device;
    for (int thread = 1; thread < device->threads; thread++) {
        int64_t *lane = lane_of(thread);
        pthread_mutex_lock((pthread_mutex_t *)(lane + LANE_MUTEX));
        __atomic_store_n(lane + LANE_EPOCH, -1, __ATOMIC_SEQ_CST);
        pthread_mutex_unlock((pthread_mutex_t *)(lane + LANE_MUTEX));
        pthread_cond_signal((pthread_cond_t *)(lane + LANE_CONDITION));
        pthread_join(device->workers[thread], NULL);
    }
    free(device->pool);
    free(device->scratch);
}

static void enter_device(void) {}
static void leave_device(void) {}
static void *allocate_on_device(size_t bytes) { return allocate_on_host(bytes); }
static void free_on_device(void *memory) { free(memory); }
static void upload(void *target, const void *source, size_t bytes) { memcpy(target, source, bytes); }
static void download(void *target, const void *source, size_t bytes) { memcpy(target, source, bytes); }

/* `words` has the addresses of the buffers, and then the dims. */
static void dispatch(cpu_kernel *code, int64_t workgroups, int64_t scratch_bytes, const int64_t *words,
    int buffers, int count) {
    struct device *device = current->device;
    if (failure || workgroups < 1) return;
    int64_t stride = (larger(scratch_bytes, 1) + 127) & -128;
    if (stride > device->scratch_stride) {
        free(device->scratch);
        device->scratch = allocate_on_host(stride * device->threads);
        device->scratch_stride = device->scratch ? stride : 0;
        if (failure) return;
    }
    int64_t header[HEADER_COMMANDS + ENCODED_BINDINGS + buffers + count], *command = header + HEADER_COMMANDS;
    header[HEADER_COUNT] = 1;
    header[HEADER_MOST_BINDINGS] = buffers;
    header[HEADER_SCRATCH_STRIDE] = device->scratch_stride;
    command[ENCODED_WORDS] = ENCODED_BINDINGS + buffers + count;
    command[ENCODED_KERNEL] = (intptr_t)code;
    command[ENCODED_WORKGROUPS] = workgroups;
    command[ENCODED_WORKGROUPS_PER_UNIT] = (workgroups - 1) / MAX_UNITS + 1;
    command[ENCODED_UNITS] = (workgroups - 1) / command[ENCODED_WORKGROUPS_PER_UNIT] + 1;
    command[ENCODED_BINDING_COUNT] = buffers;
    int64_t *next = command + ENCODED_BINDINGS;
    for (int slot = 0; slot < buffers; slot++) *next++ = slot, *next++ = 0;
    memcpy(next, words + buffers, 8 * (count - buffers));
    if (PRIVATE(tw_replay)(device->pool, device->threads, header, words, device->scratch, NULL)) fail_in_kernel();
}

static void fill(void *target, uint64_t bits, int width, int64_t count) {
    for (int filled = 8 * width; filled < 64; filled *= 2) bits |= bits << filled;
    int64_t words[] = {(intptr_t)target, count * width, (int64_t)bits};
    dispatch(PRIVATE(tw_fill), (count * width - 1) / TRANSFER_BYTES + 1, 0, words, 1, 3);
}

void mgpuMemcpy(void *target, void *source, int64_t bytes, void *stream) {
    (void)stream;
    int64_t words[] = {(intptr_t)source, (intptr_t)target, bytes};
    if (bytes > 0) dispatch(PRIVATE(tw_copy), (bytes - 1) / TRANSFER_BYTES + 1, 0, words, 2, 3);
}

void mgpuStreamSynchronize(void *stream) { (void)stream; }

void *mgpuModuleGetFunction(void *module, const char *name) {
    (void)module;
    return bsearch(name, kernels, KERNELS, sizeof *kernels, compare_with_name);
}

void mgpuLaunchKernel(const struct kernel *kernel, intptr_t blocks, intptr_t blocks_y, intptr_t blocks_z,
    intptr_t threads, intptr_t threads_y, intptr_t threads_z, int32_t scratch_bytes, void *stream,
    void **arguments, void **extra, size_t count) {
    (void)blocks_y, (void)blocks_z, (void)threads, (void)threads_y, (void)threads_z, (void)stream, (void)extra;
    int64_t words[count];
    for (size_t n = 0; n < count; n++) memcpy(&words[n], arguments[n], 8);
    dispatch(kernel->code, blocks, scratch_bytes, words, kernel->buffers, (int)count);
}

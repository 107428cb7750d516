/* The CPU. The host program's interpreter and the thread pool are in @name@.o, and are those that Python calls. */

#include <pthread.h>

enum { SHARES_HOST_MEMORY = true };
enum { /* Limits, and offsets in words. */
@pool_layout@};

typedef void cpu_kernel(void **buffers, int64_t *dims, int64_t workgroup, void *scratch, int32_t *status);
void *PRIVATE(tw_worker)(void *lane);
int64_t PRIVATE(tw_advance)(int64_t *pool, int64_t threads, const int64_t *code, int64_t *frame,
    const int64_t *given);

@variant_code@
static const struct variant { /* Best first. */
    const int64_t *host_code, *first_frame;
    int frame_words, slots;
    void (*bind_kernels)(int64_t *frame);
    const char *(*missing_feature)(void);
    int64_t (*arena_bytes)(const int64_t *sizes);
    const char *(*subject_at)(int64_t place);
} variants[VARIANTS] = {
@variants@};

struct device {
    int threads; /* The caller, and the workers that have started. */
    int64_t *pool;
    pthread_t workers[MAX_THREADS];
    int64_t frame[];
};

static int64_t *lane_of(int thread) { return current->device->pool + POOL_LANES + LANE_WORDS * thread; }

static const struct variant *choose_variant(void) {
    const char *missing;
    while ((missing = variants[current->variant].missing_feature()) && current->variant + 1 < VARIANTS)
        current->variant++;
    if (missing)
        fail(TILEWRIGHT_CPU_UNSUPPORTED, "the model needs %s, which this CPU lacks: export it for another", missing);
    return &variants[current->variant];
}

/* A session starts from its instance's variant, whose layout the weights have. */
static void open_device(int threads) {
    const struct variant *variant = choose_variant();
    if (threads < 0 || threads > MAX_THREADS)
        fail(TILEWRIGHT_BAD_ARGUMENT, "threads must be from 0 to %d, not %d", MAX_THREADS, threads);
    if (failure) return;
    if (!threads) threads = (int)smaller(usable_cores(), MAX_THREADS);
    struct device *device = current->device = allocate_zeros(sizeof *device + 8 * variant->frame_words);
    if (!device || !(device->pool = allocate_zeros(8 * (POOL_LANES + LANE_WORDS * threads)))) return;
    memcpy(device->frame, variant->first_frame, 8 * variant->frame_words);
    variant->bind_kernels(device->frame);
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
    free((void *)(intptr_t)device->frame[FRAME_SCRATCH]);
    for (int slot = GIVEN_SLOTS; slot < variants[current->variant].slots; slot++)
        free((void *)(intptr_t)device->frame[FRAME_SLOTS + 2 * slot]);
}

static void synchronize(void) {}
static void enter_device(void) {}
static void leave_device(void) {}
static void *allocate_on_device(size_t bytes) { return allocate_on_host(bytes); }
static void free_on_device(void *memory) { free(memory); }
static void upload(void *target, const void *source, size_t bytes) { memcpy(target, source, bytes); }
static void download(void *target, const void *source, size_t bytes) { memcpy(target, source, bytes); }
static void copy_on_device(void *target, void *source, size_t bytes) { memcpy(target, source, bytes); }
PERHAPS_UNUSED void zero_on_device(void *target, size_t bytes) { memset(target, 0, bytes); }

/* Gives a slot the memory that the host program stopped for, and a quarter more than it had. */
static void grow(int64_t *frame) {
    int64_t *slot = frame + frame[FRAME_SUBJECT], bytes = larger(frame[FRAME_BYTES], slot[1] + slot[1] / 4);
    free((void *)(intptr_t)slot[0]);
    slot[0] = (intptr_t)allocate_on_host(bytes);
    slot[1] = slot[0] ? bytes : -1;
}

static void run_host(void **buffers, const int64_t *sizes) {
    struct device *device = current->device;
    const struct variant *variant = &variants[current->variant];
    const int64_t *host_code = variant->host_code;
    int64_t *frame = device->frame, given[SYMBOLS + GIVEN_SLOTS], *table = given + SYMBOLS;
    for (int n = 0; n < SYMBOLS; n++) given[n] = sizes[n];
    table[0] = (intptr_t)current->shared->weights;
    table[1] = (intptr_t)take(TEMPORARY, variant->arena_bytes(sizes));
    for (int slot = 2; slot < GIVEN_SLOTS; slot++) table[slot] = (intptr_t)buffers[slot - 2];
    for (const int64_t *start = given; !failure; start = NULL) {
        int64_t stop = PRIVATE(tw_advance)(device->pool, device->threads, host_code, frame, start);
        const int64_t *instruction = host_code + frame[FRAME_PLACE], *operands = instruction + 2;
        if (!stop) return;
        if (stop == STOP_NEEDS_MEMORY) grow(frame);
        if (stop == STOP_KERNEL_FAILED) fail_in_kernel();
        if (stop == STOP_OVERFLOWED) overflowed();
        if (stop == STOP_CHECK_FAILED)
            tilewrightCheck(frame[operands[0]], frame[operands[1]], frame[operands[2]],
                variant->subject_at(frame[FRAME_PLACE]));
        if (stop == STOP_NEEDS_OUTPUT) {
            int64_t shape[MOST_AXES] = {0};
            for (int axis = 0; axis < instruction[1] - 4; axis++) shape[axis] = frame[operands[2 + axis]];
            frame[operands[0]] = (intptr_t)tilewrightProvide(operands[1], shape);
        }
    }
}

/* The model's inputs and outputs, and the functions of @name@.h. */

static const unsigned char weights_header[] = {@weights_header@};
static const size_t weights_bytes = @weights_bytes@;
static const uint64_t weights_checksum = @weights_checksum@;

static const struct {
    int rank, element_bytes;
} output_types[OUTPUTS + 1] = {
@output_types@    {0, 0}
};

void *tilewrightProvide(int64_t number, const int64_t *shape) {
    struct result *result = &current->results[number];
    int64_t bytes = output_types[number].element_bytes;
    for (int axis = 0; axis < output_types[number].rank; axis++)
        bytes = tilewrightMultiply(bytes, result->shape[axis] = larger(shape[axis], 0));
    result->bytes = bytes;
    return result->on_device = take((SHARES_HOST_MEMORY ? FIRST_HOST_OUTPUT : FIRST_DEVICE_OUTPUT) + number, bytes);
}

static void *staged(const void *data, size_t bytes) {
    void *copy = take(STAGED_INPUT, bytes);
    if (copy && bytes) upload(copy, data, bytes);
    return copy;
}

PERHAPS_UNUSED void *take_input(const tilewright_input *input, const char *name, int64_t bytes, int alignment) {
    if (input->bytes != (size_t)bytes)
        fail(TILEWRIGHT_BAD_SIZE, "input '%s' has %zu bytes, but its shape needs %" PRId64, name, input->bytes,
            bytes);
    if (bytes && (!input->data || (uintptr_t)input->data % alignment))
        fail(TILEWRIGHT_BAD_ARGUMENT, "input '%s' is null, or not aligned to %d bytes", name, alignment);
    return SHARES_HOST_MEMORY && bytes ? (void *)input->data : staged(input->data, bytes);
}

PERHAPS_UNUSED void *take_key(void) { return staged(current->key, sizeof current->key); }

static void run_program(const int64_t *given, const tilewright_input *inputs) {
    void *buffers[TW_@NAME@_INPUTS + 1 + OUTPUTS] = {NULL}; /* The program provides an output of a late size. */
    int64_t sizes[TW_@NAME@_SIZES + 1]; /* A copy, since the caller's may be the shape of an output. */
    for (int n = 0; n < TW_@NAME@_SIZES; n++) sizes[n] = given[n];
    (void)sizes, (void)inputs;
@checks@@tensors@    if (failure) return;
    run_host(buffers, sizes);
}

static void check_read(FILE *file, const char *path, bool is_whole, bool is_ours) {
    if (!file || ferror(file)) fail(TILEWRIGHT_WEIGHTS_UNREADABLE, "cannot read '%s': %s", path, strerror(errno));
    if (!is_ours)
        fail(TILEWRIGHT_WEIGHTS_FOREIGN, "'%s' is not the weights file that was exported with this code", path);
    if (!is_whole) fail(TILEWRIGHT_WEIGHTS_TRUNCATED, "'%s' is truncated: copy it again", path);
}

static FILE *open_weights(const char *path) {
    unsigned char header[sizeof weights_header] = {0};
    FILE *file = fopen(path, "rbe");
    size_t found = file ? fread(header, 1, sizeof header, file) : 0;
    check_read(file, path, found == sizeof header, !memcmp(header, weights_header, found));
    return file;
}

/* In pieces, so that the checksum finds each in the cache. */
static void read_weights(char *weights, FILE *file, const char *path) {
    struct checksum sum = begin_checksum();
    for (size_t found = 1; found && sum.bytes != weights_bytes;) {
        char *piece = weights + sum.bytes;
        found = fread(piece, 1, smaller(weights_bytes - sum.bytes, 256 << 10), file);
        sum = extend_checksum(sum, (const void *)piece, found & -(size_t)32);
    }
    check_read(file, path, sum.bytes == weights_bytes, fgetc(file) == EOF);
    if (end_checksum(sum) != weights_checksum)
        fail(TILEWRIGHT_WEIGHTS_FOREIGN, "'%s' is damaged (its checksum is wrong): copy it again", path);
}

static void load_weights(FILE *file, const char *path) {
    void *weights = failure ? NULL : allocate_on_host(weights_bytes);
    if (!weights) return;
    read_weights(weights, file, path);
    if (SHARES_HOST_MEMORY) {
        current->weights = weights;
        return;
    }
    if (!failure && (current->weights = allocate_on_device(weights_bytes))) {
        upload(current->weights, weights, weights_bytes);
        synchronize();
    }
    free(weights);
}

static void begin(tw_@name@_instance *instance) {
    current = instance;
    failure = TILEWRIGHT_OK;
    message[0] = '\0';
}

static void free_instance(void) {
    while (current->blocks) free_block(&current->blocks);
    if (current->weights) free_on_device(current->weights);
    if (current->device) close_device();
    free(current->device);
    free(current);
}

tilewright_status tw_@name@_create(tw_@name@_instance **instance, const char *weights, int threads_or_gpu) {
    begin(NULL);
    if (instance) *instance = NULL;
    if (!instance || !weights) fail(TILEWRIGHT_BAD_ARGUMENT, "the instance's address or the path is null");
    FILE *file = failure ? NULL : open_weights(weights);
    if (!failure && (current = allocate_zeros(sizeof *current))) {
        if (getentropy(current->key, sizeof *current->key)) current->key[0] = (uintptr_t)current ^ getpid();
        open_device(threads_or_gpu);
        load_weights(file, weights);
        if (failure) {
            free_instance();
        } else {
            leave_device();
            *instance = current;
        }
    }
    if (file) fclose(file);
    return failure;
}

tilewright_status tw_@name@_run(tw_@name@_instance *instance, const int64_t *sizes,
    const tilewright_input *inputs, tilewright_output *outputs) {
    begin(instance);
    if (!instance || (!sizes && TW_@NAME@_SIZES) || (!inputs && TW_@NAME@_INPUTS) || !outputs) {
        fail(TILEWRIGHT_BAD_ARGUMENT, "the instance, the sizes, the inputs or the outputs are null");
    } else {
        enter_device();
        run_program(sizes, inputs);
        for (int n = 0; n < OUTPUTS && !failure; n++) {
            struct result *result = &instance->results[n];
            void *data = SHARES_HOST_MEMORY ? result->on_device : take(FIRST_HOST_OUTPUT + n, result->bytes);
            if (!SHARES_HOST_MEMORY && data) download(data, result->on_device, result->bytes);
            outputs[n] = (tilewright_output){data, result->bytes, output_types[n].rank, result->shape};
        }
        leave_device();
        settle_blocks();
        instance->key[1] += !failure;
    }
    if (failure && outputs) memset(outputs, 0, OUTPUTS * sizeof *outputs);
    return failure;
}

void tw_@name@_seed(tw_@name@_instance *instance, uint64_t seed) {
    if (instance) instance->key[0] = seed, instance->key[1] = 0;
}

void tw_@name@_destroy(tw_@name@_instance *instance) {
    if (!(current = instance)) return;
    enter_device();
    free_instance();
}

const char *tw_@name@_error(void) { return message; }

/* The model's inputs and outputs. */

enum { SIZES = @size_count@, FIRST_OUTPUT_BUFFER = @first_output@, BUFFERS = FIRST_OUTPUT_BUFFER + OUTPUTS };

static const struct output_type {
    int rank, element_bytes;
} output_types[OUTPUTS + 1] = {
@output_types@    {0, 0}
};

static int purpose_of_output(int number) {
    return (SHARES_HOST_MEMORY ? FIRST_HOST_OUTPUT : FIRST_DEVICE_OUTPUT) + number;
}

void *tilewrightProvide(int64_t number, const int64_t *shape) {
    struct result *result = &current->results[number];
    int64_t bytes = output_types[number].element_bytes;
    for (int axis = 0; axis < output_types[number].rank; axis++)
        bytes = tilewrightMultiply(bytes, result->shape[axis] = larger(shape[axis], 0));
    result->bytes = bytes;
    return result->on_device = take(purpose_of_output(number), bytes);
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

PERHAPS_UNUSED void *take_key(void) {
    current->key[0] = current->shared->seed;
    current->key[1] = __atomic_fetch_add(&current->shared->runs, !failure, __ATOMIC_RELAXED);
    return staged(current->key, sizeof current->key);
}

static void check_sizes(const int64_t *sizes) {
    (void)sizes;
@checks@}

static void take_tensors(const int64_t *sizes, const tilewright_input *inputs, void **buffers) {
    (void)sizes, (void)inputs, (void)buffers;
@inputs@@outputs@}

static tilewright_output give_output(int number) {
    struct result *result = &current->results[number];
    void *data = SHARES_HOST_MEMORY ? result->on_device : take(FIRST_HOST_OUTPUT + number, result->bytes);
    if (!SHARES_HOST_MEMORY && data) download(data, result->on_device, result->bytes);
    return (tilewright_output){data, result->bytes, output_types[number].rank, result->shape};
}

/* The functions of @name@.h for an instance. */

static void begin(tw_@name@_instance *instance) {
    current = instance;
    failure = TILEWRIGHT_OK;
    message[0] = '\0';
}

static void free_instance(void) {
    struct shared *shared = current->shared;
    while (current->blocks) free_block(&current->blocks);
    if (shared && !__atomic_sub_fetch(&shared->users, 1, __ATOMIC_ACQ_REL)) {
        if (shared->weights) free_on_device(shared->weights);
        free(shared);
    }
    if (current->device) close_device();
    free(current->device);
    free(current);
}

static void end_creation(void) {
    if (!failure) leave_device();
    else if (current) free_instance();
}

tilewright_status tw_@name@_create(tw_@name@_instance **instance, const char *weights, int threads_or_gpu) {
    begin(NULL);
    if (instance) *instance = NULL;
    if (!instance || !weights) fail(TILEWRIGHT_BAD_ARGUMENT, "the instance's address or the path is null");
    FILE *file = failure ? NULL : open_weights(weights);
    current = failure ? NULL : allocate_zeros(sizeof *current);
    struct shared *shared = failure ? NULL : (current->shared = allocate_zeros(sizeof *shared));
    if (shared) {
        shared->users = 1, shared->threads_or_gpu = threads_or_gpu;
        if (getentropy(&shared->seed, sizeof shared->seed)) shared->seed = (uintptr_t)shared ^ getpid();
        open_device(threads_or_gpu);
        load_weights(file, weights);
    }
    end_creation();
    if (!failure) *instance = current;
    if (file) fclose(file);
    return failure;
}

tilewright_status tw_@name@_run(tw_@name@_instance *instance, const int64_t *given,
    const tilewright_input *inputs, tilewright_output *outputs) {
    begin(instance);
    if (!instance || (!given && TW_@NAME@_SIZES) || (!inputs && TW_@NAME@_INPUTS) || !outputs) {
        fail(TILEWRIGHT_BAD_ARGUMENT, "the instance, the sizes, the inputs or the outputs are null");
    } else {
        void *buffers[BUFFERS + 1] = {NULL};
        int64_t sizes[SIZES + 1] = {0}; /* A copy, since the caller's may be the shape of an output. */
        struct held state[STATES + 1];
        for (int n = 0; n < TW_@NAME@_SIZES; n++) sizes[n] = given[n];
        enter_device();
        check_sizes(sizes);
        measure_state(sizes, state);
        take_tensors(sizes, inputs, buffers);
        place_state(state, buffers, sizes);
        if (!failure) run_host(buffers, sizes);
        for (int n = 0; n < OUTPUTS; n++) outputs[n] = give_output(n);
        leave_device();
        settle_blocks();
    }
    if (failure && outputs) memset(outputs, 0, OUTPUTS * sizeof *outputs);
    return failure;
}

const char *tw_@name@_target(const tw_@name@_instance *instance) {
    return instance ? layouts[instance->variant].target : "";
}

void tw_@name@_seed(tw_@name@_instance *instance, uint64_t seed) {
    if (instance) instance->shared->seed = seed, instance->shared->runs = 0;
}

void tw_@name@_destroy(tw_@name@_instance *instance) {
    if (!(current = instance)) return;
    enter_device();
    free_instance();
}

const char *tw_@name@_error(void) { return message; }

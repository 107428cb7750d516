/* Sessions. A run works on a draft of the state, which takes its place only after success. */

enum { LEAST_ROOM = @least_room@ };

struct tw_@name@_session {
    tw_@name@_instance *own; /* With borrowed weights. */
    bool has_state;
    struct held held[STATES];
};

static const int session_outputs[TW_@NAME@_SESSION_OUTPUTS + 1] = {@session_outputs@};

static void bind_sizes(const tw_@name@_session *session, const int64_t *given, int64_t *sizes) {
    (void)session, (void)given, (void)sizes;
@session_sizes@}

static void take_session_inputs(const int64_t *sizes, const tilewright_input *inputs, void **buffers) {
    (void)sizes, (void)inputs, (void)buffers;
@session_inputs@}

/* For all that is not appended to. */
static void take_session_results(const int64_t *sizes, void **buffers) {
    (void)sizes, (void)buffers;
@session_results@}

static void check_state(const tw_@name@_session *session, const struct held *draft) {
    for (int n = 0; n < STATES && session->has_state; n++)
        for (int axis = 0; axis < output_types[states[n].output].rank; axis++)
            if (session->held[n].shape[axis] != draft[n].shape[axis])
                fail(TILEWRIGHT_BAD_SIZE, "the run does not fit the session's state, which a reset clears: axis %d of "
                    "'%s' is %" PRId64 ", but it must be %" PRId64, axis, states[n].name,
                    session->held[n].shape[axis], draft[n].shape[axis]);
}

/* Doubling makes the copies cost a constant for each element, however long the state gets. */
static int64_t room_for(int64_t length, int64_t room) {
    for (room = larger(room, LEAST_ROOM); room < length && !failure;) room = tilewrightMultiply(room, 2);
    return room;
}

static struct held first_state(const struct state *state, struct held held) {
    int64_t bytes = bytes_from(state, held.shape, 0);
    if ((held.memory = take(STAGED_INPUT, bytes)) && bytes) zero_on_device(held.memory, bytes);
    held.room = state->axis == REPLACED ? 0 : held.shape[state->axis];
    return held;
}

/* Turns `draft`, which has the shapes of the state, into what is appended to, and `sizes` into its rooms. */
static void take_state(const tw_@name@_session *session, struct held *draft, int64_t *sizes, void **buffers) {
    int64_t lengths[SIZES + 1];
    memcpy(lengths, sizes, sizeof lengths);
    for (int n = 0; n < STATES && !failure; n++) {
        const struct state *state = &states[n];
        struct held old = session->has_state ? session->held[n] : first_state(state, draft[n]), *new = &draft[n];
        buffers[state->input] = new->memory = old.memory;
        if (state->axis == REPLACED) continue;
        new->room = sizes[state->room] = room_for(lengths[state->room], session->has_state ? old.room : 0);
        if (!session->has_state || new->room != old.room) {
            new->shape[state->axis] = new->room;
            new->memory = tilewrightProvide(state->output, new->shape);
            move_state(state, &old, new->memory, new->room);
        }
        new->shape[state->axis] = lengths[state->room];
        buffers[state->input] = buffers[FIRST_OUTPUT_BUFFER + state->output] = new->memory;
    }
}

static struct block **link_to(const void *memory) {
    struct block **link = &current->blocks;
    while ((*link)->memory != memory) link = &(*link)->next;
    return link;
}

/* The buffer of a replaced state becomes idle, so the next run writes to it. One that was outgrown is freed. */
static void keep_state(tw_@name@_session *session, struct held *draft) {
    for (int n = 0; n < STATES; n++) {
        struct held *old = &session->held[n], *new = &draft[n];
        if (states[n].axis == REPLACED) {
            const struct result *result = &current->results[states[n].output];
            new->memory = result->on_device;
            memcpy(new->shape, result->shape, sizeof new->shape);
        }
        if (new->memory != old->memory) {
            (*link_to(new->memory))->state = HELD;
            if (old->memory && states[n].axis == REPLACED) (*link_to(old->memory))->state = IDLE;
            else if (old->memory) free_block(link_to(old->memory));
        }
        *old = *new;
    }
    session->has_state = true;
}

tilewright_status tw_@name@_session_create(tw_@name@_session **session, tw_@name@_instance *instance, int threads) {
    begin(NULL);
    if (session) *session = NULL;
    if (!session || !instance) fail(TILEWRIGHT_BAD_ARGUMENT, "the session's address or the instance is null");
    tw_@name@_session *made = failure ? NULL : allocate_zeros(sizeof *made);
    if (made && (current = made->own = allocate_zeros(sizeof *current))) {
        current->shared = instance->shared, current->variant = instance->variant;
        __atomic_add_fetch(&current->shared->users, 1, __ATOMIC_RELAXED);
        open_device(SHARES_HOST_MEMORY ? threads : current->shared->threads_or_gpu);
        end_creation();
    }
    if (failure) free(made);
    else *session = made;
    return failure;
}

tilewright_status tw_@name@_session_run(tw_@name@_session *session, const int64_t *given,
    const tilewright_input *inputs, tilewright_output *outputs) {
    begin(session ? session->own : NULL);
    bool lacks_input = (!given && TW_@NAME@_SESSION_SIZES) || (!inputs && TW_@NAME@_SESSION_INPUTS);
    if (!session || lacks_input || (!outputs && TW_@NAME@_SESSION_OUTPUTS)) {
        fail(TILEWRIGHT_BAD_ARGUMENT, "the session, the sizes, the inputs or the outputs are null");
    } else {
        void *buffers[BUFFERS + 1] = {NULL};
        int64_t sizes[SIZES + 1] = {0};
        struct held draft[STATES] = {{0}};
        enter_device();
        bind_sizes(session, given, sizes);
        measure_state(sizes, draft);
        check_state(session, draft);
        check_sizes(sizes);
        take_session_inputs(sizes, inputs, buffers);
        take_state(session, draft, sizes, buffers);
        take_session_results(sizes, buffers);
        if (!failure) run_host(buffers, sizes);
        for (int n = 0; n < TW_@NAME@_SESSION_OUTPUTS; n++) outputs[n] = give_output(session_outputs[n]);
        if (!failure) synchronize();
        if (!failure) keep_state(session, draft);
        leave_device();
        settle_blocks();
    }
    for (int n = 0; n < TW_@NAME@_SESSION_OUTPUTS && failure && outputs; n++) outputs[n] = (tilewright_output){0};
    return failure;
}

int64_t tw_@name@_session_length(const tw_@name@_session *session) {
    int64_t length = 0;
    for (int n = 0; n < STATES && session; n++)
        if (states[n].axis != REPLACED) length = larger(length, session->held[n].shape[states[n].axis]);
    return length;
}

tilewright_status tw_@name@_session_rewind(tw_@name@_session *session, int64_t length) {
    begin(NULL);
    if (!session) fail(TILEWRIGHT_BAD_ARGUMENT, "the session is null");
    for (int n = 0; n < STATES && !failure; n++) {
        if (states[n].axis == REPLACED)
            fail(TILEWRIGHT_BAD_ARGUMENT, "cannot rewind '%s', a state that each run replaces", states[n].name);
        else tilewrightCheck(length, 0, session->held[n].shape[states[n].axis], "the length to rewind to");
    }
    for (int n = 0; n < STATES && !failure; n++) session->held[n].shape[states[n].axis] = length;
    return failure;
}

void tw_@name@_session_reset(tw_@name@_session *session) {
    if (!session) return;
    current = session->own;
    enter_device();
    for (int n = 0; n < STATES; n++)
        for (struct block **link = &current->blocks; *link;) {
            if ((*link)->purpose == purpose_of_output(states[n].output)) free_block(link);
            else link = &(*link)->next;
        }
    leave_device();
    *session = (tw_@name@_session){.own = current};
}

void tw_@name@_session_destroy(tw_@name@_session *session) {
    if (session) tw_@name@_destroy(session->own);
    free(session);
}

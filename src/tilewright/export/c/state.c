/* State: outputs that feed the next run's inputs. */

enum { STATES = @state_count@, REPLACED = -1 };

/* Kernels expect a state that is appended to in its output's buffer, which may have spare room on `axis`. */
static const struct state {
    const char *name;
    int input, output, axis, room; /* `room` is a position in `sizes`. */
} states[STATES + 1] = {
@states@    {NULL, 0, 0, REPLACED, 0}
};

struct held {
    void *memory;
    int64_t room, shape[MOST_AXES];
};

/* Gives the shape of each state's input, and the least room for those that are appended to. */
static void measure_state(int64_t *sizes, struct held *held) {
    (void)sizes, (void)held;
@state_sizes@}

static int64_t product_of(const int64_t *shape, int start, int end) {
    int64_t product = 1;
    for (int axis = start; axis < end; axis++) product = tilewrightMultiply(product, shape[axis]);
    return product;
}

static int64_t bytes_from(const struct state *state, const int64_t *shape, int axis) {
    const struct output_type *type = &output_types[state->output];
    return tilewrightMultiply(product_of(shape, axis, type->rank), type->element_bytes);
}

static void move_state(const struct state *state, const struct held *from, void *target, int64_t room) {
    int64_t rows = product_of(from->shape, 0, state->axis), step = bytes_from(state, from->shape, state->axis + 1);
    int64_t bytes = tilewrightMultiply(from->shape[state->axis], step);
    for (int64_t row = 0; row < rows && bytes && !failure; row++)
        copy_on_device((char *)target + row * room * step, (char *)from->memory + row * from->room * step, bytes);
}

/* For a caller who gives the whole state. Its outputs have no spare room. */
static void place_state(struct held *given, void **buffers, const int64_t *sizes) {
    for (const struct state *state = states; state->name; state++, given++) {
        if (state->axis == REPLACED) continue;
        given->memory = buffers[state->input], given->room = given->shape[state->axis];
        move_state(state, given, buffers[FIRST_OUTPUT_BUFFER + state->output], sizes[state->room]);
    }
}

/* The code for @variant_target@. */

@kernel_declarations@
static const int64_t host_code_@variant@[] = {
@host_code@};

static const int64_t first_frame_@variant@[] = {
@first_frame@};

static void bind_kernels_@variant@(int64_t *frame) {
    (void)frame;
@kernels@}

static const char *missing_feature_@variant@(void) {
@features@    return NULL;
}

static int64_t arena_bytes_@variant@(const int64_t *sizes) {
    (void)sizes;
    return @arena_bytes@;
}

static const char *subject_at_@variant@(int64_t place) {
    switch (place) {
@subjects@    default: return "a size";
    }
}

/* Reading and checking @name@.weights. */

static const unsigned char weights_header[] = {@weights_header@};
static const size_t weights_bytes = @weights_bytes@;
static const uint64_t weights_checksum = @weights_checksum@;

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
        current->shared->weights = weights;
        return;
    }
    if (!failure && (current->shared->weights = allocate_on_device(weights_bytes))) {
        upload(current->shared->weights, weights, weights_bytes);
        synchronize();
    }
    free(weights);
}

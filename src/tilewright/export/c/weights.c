/* Reading and checking @name@.weights. It holds each weight once, and each variant's layout is made from that. */

static const unsigned char weights_header[] = {@weights_header@};
static const size_t weights_bytes = @weights_bytes@, largest_conversion = @largest_conversion@;
static const uint64_t weights_checksum = @weights_checksum@;
enum { PIECE_BYTES = 256 << 10 };

/* Matrices in panels of `width` columns, with `interleave` rows side by side, and zeros that pad the rows to
 * `steps` of those. A width of 0 stands for plain bytes. */
struct panels {
    size_t batches, depth, columns, element_bytes, width, interleave, steps;
};

/* Some bytes of the file, and where they go. A variant's are in the file's order, and the last is empty. */
struct placement {
    size_t source, source_bytes, target, target_bytes;
    struct panels from, to;
};

@placements@
static const struct layout {
    const char *target;
    size_t bytes;
    const struct placement *placements;
} layouts[] = {
@layouts@};

static void repack(const struct panels *p, char *packed, char *plain, bool packs) {
    size_t size = p->element_bytes, count = (p->columns + p->width - 1) / p->width;
    size_t run = p->interleave == 1 ? p->width : 1, step = p->width * p->interleave;
    for (size_t batch = 0; batch < p->batches; batch++)
        for (size_t row = 0; row < p->depth; row++, plain += p->columns * size) {
            size_t start = (batch * count * p->steps + row / p->interleave) * step + row % p->interleave;
            for (size_t first = 0; first < p->columns; first += p->width, start += p->steps * step) {
                size_t columns = smaller(p->width, p->columns - first), bytes = smaller(run, columns) * size;
                for (size_t n = 0; n < columns; n += run) {
                    char *there = packed + (start + n * p->interleave) * size, *here = plain + (first + n) * size;
                    memcpy(packs ? there : here, packs ? here : there, bytes);
                }
            }
        }
}

static bool is_copy(const struct placement *place) { return !memcmp(&place->from, &place->to, sizeof place->to); }

static void convert(const struct placement *place, char *source, char *plain, char *target) {
    if (is_copy(place)) {
        if (target != source) memcpy(target, source, place->target_bytes);
        return;
    }
    memset(target, 0, place->target_bytes);
    if (!place->from.width) plain = source;
    else repack(&place->from, source, plain = place->to.width ? plain : target, false);
    if (place->to.width) repack(&place->to, target, plain, true);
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

/* In pieces, so that the checksum finds each in the cache. Those that are not kept overwrite each other. */
static bool read_until(size_t end, char *piece, bool keeps, FILE *file, struct checksum *sum) {
    while (sum->bytes < end) {
        size_t bytes = smaller(end - sum->bytes, PIECE_BYTES);
        if (fread(piece, 1, bytes, file) < bytes) return false;
        *sum = extend_checksum(*sum, (const void *)piece, bytes);
        piece += keeps * bytes;
    }
    return true;
}

static void read_weights(char *weights, const struct placement *place, FILE *file, const char *path) {
    char *scratch = allocate_on_host(PIECE_BYTES + 2 * largest_conversion), *source = NULL;
    if (!scratch) return;
    char *stored = scratch + PIECE_BYTES, *plain = stored + largest_conversion;
    struct checksum sum = begin_checksum();
    bool is_whole = true;
    for (; place->source_bytes && is_whole; place++) {
        if (place->source >= sum.bytes) { /* Or else the placement before read the same bytes. */
            source = is_copy(place) ? weights + place->target : stored;
            is_whole = read_until(place->source, scratch, false, file, &sum) &&
                read_until(place->source + place->source_bytes, source, true, file, &sum);
        }
        if (is_whole) convert(place, source, plain, weights + place->target);
    }
    is_whole = is_whole && read_until(weights_bytes, scratch, false, file, &sum);
    free(scratch);
    check_read(file, path, is_whole, !is_whole || fgetc(file) == EOF);
    if (end_checksum(sum) != weights_checksum)
        fail(TILEWRIGHT_WEIGHTS_FOREIGN, "'%s' is damaged (its checksum is wrong): copy it again", path);
}

static void load_weights(FILE *file, const char *path) {
    const struct layout *layout = &layouts[current->variant];
    void *weights = failure ? NULL : allocate_on_host(layout->bytes);
    if (!weights) return;
    read_weights(weights, layout->placements, file, path);
    if (SHARES_HOST_MEMORY) {
        current->shared->weights = weights;
        return;
    }
    if (!failure && (current->shared->weights = allocate_on_device(layout->bytes))) {
        upload(current->shared->weights, weights, layout->bytes);
        synchronize();
    }
    free(weights);
}

/* XXH64 with a seed of 0, for a length that is a multiple of 32 bytes, as that of the weights is. */

static const uint64_t primes[] = {
    0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5};

struct checksum {
    uint64_t lanes[4], bytes;
};

static uint64_t rotated(uint64_t word, int bits) { return word << bits | word >> (64 - bits); }
static uint64_t absorbed(uint64_t lane, uint64_t word) { return rotated(lane + word * primes[1], 31) * primes[0]; }

static struct checksum begin_checksum(void) {
    return (struct checksum){{primes[0] + primes[1], primes[1], 0, -primes[0]}, 0};
}

static struct checksum extend_checksum(struct checksum sum, const uint64_t *words, size_t bytes) {
    uint64_t a = sum.lanes[0], b = sum.lanes[1], c = sum.lanes[2], d = sum.lanes[3];
    for (size_t stripe = 0; stripe < bytes / 32; stripe++, words += 4)
        a = absorbed(a, words[0]), b = absorbed(b, words[1]), c = absorbed(c, words[2]), d = absorbed(d, words[3]);
    return (struct checksum){{a, b, c, d}, sum.bytes + bytes};
}

static uint64_t end_checksum(struct checksum sum) {
    const uint64_t *lanes = sum.lanes;
    uint64_t hash = rotated(lanes[0], 1) + rotated(lanes[1], 7) + rotated(lanes[2], 12) + rotated(lanes[3], 18);
    for (int n = 0; n < 4; n++) hash = (hash ^ absorbed(0, lanes[n])) * primes[0] + primes[3];
    hash = sum.bytes ? hash + sum.bytes : primes[4];
    hash = (hash ^ hash >> 33) * primes[1];
    hash = (hash ^ hash >> 29) * primes[2];
    return hash ^ hash >> 32;
}

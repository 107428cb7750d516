/* @mark@
 *
 * What @name@.o calls, and the functions of @name@.h.
 *
 * The wrappers return no errors. The first failure of a call is recorded, and from then on they do nothing,
 * so that the host program reaches its end without touching memory.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "@name@.h"

#ifndef __@machine@__
#error "@name@.o holds code for @machine@: use a C compiler for that processor"
#endif

/* The symbols of each model have their own prefix, so that several link into one program. */
#define PRIVATE(name) tw_@name@__##name
#define tilewrightAdd PRIVATE(tilewrightAdd)
#define tilewrightMultiply PRIVATE(tilewrightMultiply)
#define tilewrightCheck PRIVATE(tilewrightCheck)
#define tilewrightRead PRIVATE(tilewrightRead)
#define tilewrightProvide PRIVATE(tilewrightProvide)

enum { KERNELS = @kernel_count@, OUTPUTS = TW_@NAME@_OUTPUTS, MOST_AXES = @most_axes@, HUGE_PAGE = 2 << 20 };

struct result {
    void *on_device;
    size_t bytes;
    int64_t shape[MOST_AXES];
};

/* By an instance and its sessions. The last of them frees it. */
struct shared {
    void *weights;
    uint64_t seed, runs;
    int users, threads_or_gpu;
};

struct tw_@name@_instance {
    struct shared *shared;
    int variant; /* Which processor's code runs, if there is a choice. */
    struct device *device;
    struct block *blocks;
    uint64_t key[2]; /* For random ops: the seed, and the number of the run. */
    struct result results[OUTPUTS + 1];
};

static _Thread_local tw_@name@_instance *current;
static _Thread_local tilewright_status failure;
static _Thread_local char message[512];

__attribute__((format(printf, 2, 3))) static void fail(tilewright_status status, const char *format, ...) {
    if (failure) return;
    failure = status;
    char raw[sizeof message], *end = message;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    /* A name may hold control characters, which a terminal would obey. Those above ASCII take two bytes. */
    for (unsigned char *at = (unsigned char *)raw; *at && end + 5 <= message + sizeof message; at++) {
        bool is_high = at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0;
        at += is_high;
        if (is_high || *at < ' ' || *at == 0x7f) end += sprintf(end, "\\x%02x", *at);
        else *end++ = (char)*at;
    }
    *end = '\0';
}

static void fail_in_kernel(void) {
    fail(TILEWRIGHT_BAD_INDEX, "an index is out of range: check the values of the inputs");
}

static size_t usable_bytes(void);

static void *allocate_on_host(size_t bytes) {
    /* A system that overcommits would grant more than it has, and kill the process on first use. */
    bool huge = bytes >= HUGE_PAGE / 2, fits = !huge || bytes < usable_bytes();
    size_t length = huge ? (bytes + HUGE_PAGE - 1) & -(size_t)HUGE_PAGE : bytes ? bytes : 1;
    void *memory;
    if (!fits || posix_memalign(&memory, huge ? HUGE_PAGE : 128, length)) {
        fail(TILEWRIGHT_OUT_OF_MEMORY, "cannot allocate %zu bytes: use smaller inputs, or free memory", bytes);
        return NULL;
    }
    if (huge) madvise(memory, length, MADV_HUGEPAGE);
    return memory;
}

static void *allocate_zeros(size_t bytes) {
    void *memory = allocate_on_host(bytes);
    return memory ? memset(memory, 0, bytes) : NULL;
}

/* Arithmetic on sizes. Division rounds down, and a divisor of zero gives zero. */

static int64_t overflowed(void) {
    fail(TILEWRIGHT_BAD_SIZE, "a size does not fit in 64 bits: use smaller inputs");
    return 0;
}

int64_t tilewrightAdd(int64_t left, int64_t right) {
    return __builtin_add_overflow(left, right, &left) ? overflowed() : left;
}

int64_t tilewrightMultiply(int64_t left, int64_t right) {
    return __builtin_mul_overflow(left, right, &left) ? overflowed() : left;
}

#define PERHAPS_UNUSED __attribute__((unused)) static
PERHAPS_UNUSED int64_t quotient(int64_t a, int64_t b) { return b < 1 ? 0 : a / b - (a % b < 0); }
PERHAPS_UNUSED int64_t modulus(int64_t a, int64_t b) { return b < 1 ? 0 : a % b + (a % b < 0 ? b : 0); }
PERHAPS_UNUSED int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
PERHAPS_UNUSED int64_t larger(int64_t a, int64_t b) { return a < b ? b : a; }

int64_t tilewrightCheck(int64_t value, int64_t low, int64_t high, const char *subject) {
    if (low <= value && value <= high) return value;
    const char *relation = low == high ? "" : value < low ? "at least " : "at most ";
    fail(TILEWRIGHT_BAD_SIZE, "%s is %" PRId64 ", but it must be %s%" PRId64, subject, value, relation,
        value < low ? low : high);
    return low;
}

static void *allocate_on_device(size_t bytes);
static void free_on_device(void *memory);
void *tilewrightProvide(int64_t number, const int64_t *shape);

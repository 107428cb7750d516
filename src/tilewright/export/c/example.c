/* @mark@
 *
 * Runs the model once. Each file holds a tensor's raw bytes, as NumPy's `tofile` writes them.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "@name@.h"

enum { SIZES = TW_@NAME@_SIZES, INPUTS = TW_@NAME@_INPUTS, OUTPUTS = TW_@NAME@_OUTPUTS, UNKNOWN = -1 };

static const char usage[] =
    "usage: example [--shape NAME=N].. [--weights FILE] [--@number_option@ N] [--seed N] IN.bin.. OUT.bin..\n"
@usage@    "";
static const char *const size_names[] = {
@size_names@    NULL
};
static const char *const output_names[] = {
@output_names@    NULL
};

/* An input's length is `factor` times each size to its power, unless `factor` is 0. */
static const struct {
    size_t factor;
    int powers[SIZES + 1];
} lengths[] = {
@input_lengths@    {0, {0}}
};

static tw_@name@_instance *instance;
static tilewright_input inputs[INPUTS + 1];
static int64_t sizes[SIZES + 1];
static char *default_weights;

static void clean_up(void) {
    tw_@name@_destroy(instance);
    for (int n = 0; n < INPUTS; n++) free((void *)inputs[n].data);
    free(default_weights);
}

static _Noreturn void stop(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("error: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    clean_up();
    exit(2);
}

static uint64_t number(const char *text, uint64_t most) {
    char *end;
    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    if (errno || end == text || *end || strchr(text, '-') || value > most)
        stop("'%s' is not a number from 0 to %" PRIu64, text, most);
    return value;
}

static void set_size(char *text) {
    char *equals = strrchr(text, '=');
    if (!equals) stop("cannot read --shape '%s': write NAME=128", text);
    *equals = '\0';
    int n = 0;
    while (n < SIZES && strcmp(size_names[n], text)) n++;
    if (n == SIZES) stop("the model has no dynamic size '%s'\n%s", text, usage);
    sizes[n] = (int64_t)number(equals + 1, INT64_MAX);
}

static void read_input(tilewright_input *input, const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) stop("cannot read '%s': %s", path, strerror(errno));
    for (size_t room = 4096; !feof(file) && !ferror(file); room *= 2) {
        char *data = realloc((void *)input->data, room);
        if (!data) stop("there is not enough memory for '%s'", path);
        input->data = data;
        input->bytes += fread(data + input->bytes, 1, room - input->bytes, file);
    }
    if (ferror(file)) stop("cannot read '%s': %s", path, strerror(errno));
    fclose(file);
}

/* Works out a size if it is the only one of the input that is not known. The library checks the result. */
static bool infer_size(int input) {
    double known = (double)lengths[input].factor;
    int unknown = UNKNOWN;
    for (int n = 0; n < SIZES; n++) {
        if (!lengths[input].powers[n]) continue;
        if (sizes[n] == UNKNOWN && unknown != UNKNOWN) return false;
        if (sizes[n] == UNKNOWN) unknown = n;
        else for (int power = 0; power < lengths[input].powers[n]; power++) known *= (double)sizes[n];
    }
    if (unknown == UNKNOWN || known == 0) return false;
    for (sizes[unknown] = 0;; sizes[unknown]++) {
        double bytes = known;
        for (int power = 0; power < lengths[input].powers[unknown]; power++) bytes *= (double)sizes[unknown];
        if (bytes >= (double)inputs[input].bytes) return true;
    }
}

static const char *beside(const char *program, const char *name) {
    const char *slash = strrchr(program, '/');
    int folder = slash ? (int)(slash + 1 - program) : 0;
    if (!(default_weights = malloc(folder + strlen(name) + 1))) stop("there is not enough memory");
    sprintf(default_weights, "%.*s%s", folder, program, name);
    return default_weights;
}

int main(int count, char **arguments) {
    const char *weights = beside(arguments[0], "@name@.weights"), *seed = NULL, *paths[INPUTS + OUTPUTS + 1];
    int threads_or_gpu = 0, files = 0;
    for (int n = 0; n < SIZES; n++) sizes[n] = UNKNOWN;
    for (int n = 1; n < count; n++) {
        const char *argument = arguments[n];
        if (strncmp(argument, "--", 2)) {
            if (files < INPUTS + OUTPUTS) paths[files] = argument;
            files++;
        } else if (!strcmp(argument, "--help")) {
            fputs(usage, stdout);
            clean_up();
            return 0;
        } else if (++n == count) stop("%s needs a value\n%s", argument, usage);
        else if (!strcmp(argument, "--shape")) set_size(arguments[n]);
        else if (!strcmp(argument, "--weights")) weights = arguments[n];
        else if (!strcmp(argument, "--seed")) seed = arguments[n];
        else if (!strcmp(argument, "--@number_option@")) threads_or_gpu = (int)number(arguments[n], INT32_MAX);
        else stop("there is no option %s\n%s", argument, usage);
    }
    if (files != INPUTS + OUTPUTS) stop("give %d input and %d output files\n%s", INPUTS, OUTPUTS, usage);

    for (int n = 0; n < INPUTS; n++) read_input(&inputs[n], paths[n]);
    for (int n = 0; n < INPUTS;) n = infer_size(n) ? 0 : n + 1;
    for (int n = 0; n < SIZES; n++)
        if (sizes[n] == UNKNOWN)
            stop("the files' lengths do not decide %s: give --shape %s=N", size_names[n], size_names[n]);

    tilewright_output outputs[OUTPUTS + 1];
    if (tw_@name@_create(&instance, weights, threads_or_gpu)) stop("%s", tw_@name@_error());
    if (seed) tw_@name@_seed(instance, number(seed, UINT64_MAX));
    if (tw_@name@_run(instance, sizes, inputs, outputs)) stop("%s", tw_@name@_error());

    for (int n = 0; n < OUTPUTS; n++) {
        const char *path = paths[INPUTS + n];
        FILE *file = fopen(path, "wb");
        if (!file || fwrite(outputs[n].data, 1, outputs[n].bytes, file) < outputs[n].bytes || fclose(file))
            stop("cannot write '%s': %s", path, strerror(errno));
        printf("%s: [", output_names[n]);
        for (int axis = 0; axis < outputs[n].rank; axis++)
            printf("%s%" PRId64, axis ? ", " : "", outputs[n].shape[axis]);
        puts("]");
    }
    clean_up();
    return 0;
}

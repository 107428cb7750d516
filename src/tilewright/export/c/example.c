/* @mark@
 *
 * Runs the model once. Each file holds a tensor's raw bytes, as NumPy's `tofile` writes them.
 */
#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <wctype.h>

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

/* A name may hold what a terminal would obey instead of showing. Such bytes are written as escapes. */
static void show(const char *text, FILE *stream) {
    while (*text) {
        wchar_t letter;
        int bytes = mbtowc(&letter, text, MB_CUR_MAX);
        if (bytes > 0 && iswprint(letter)) {
            fwrite(text, 1, bytes, stream);
            text += bytes;
        } else {
            fprintf(stream, "\\x%02x", (unsigned char)*text++);
        }
    }
}

/* A message that ends in a newline is followed by the usage. */
static _Noreturn void stop(const char *format, ...) {
    char message[8192];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    bool with_usage = format[strlen(format) - 1] == '\n';
    if (with_usage) message[strlen(message) - 1] = '\0';
    fputs("error: ", stderr);
    show(message, stderr);
    fprintf(stderr, "\n%s", with_usage ? usage : "");
    clean_up();
    exit(2);
}

static int finish(void) {
    if (fflush(stdout) || ferror(stdout)) stop("cannot write to standard output: %s", strerror(errno));
    clean_up();
    return 0;
}

static void refuse_overwriting(const char *output, const char *input) {
    struct stat written, other;
    if (stat(output, &written) || stat(input, &other) || !S_ISREG(written.st_mode)) return;
    if (written.st_dev == other.st_dev && written.st_ino == other.st_ino)
        stop("'%s' is a file that this program reads: choose another name for the output", output);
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
    if (n == SIZES) stop("the model has no dynamic size '%s'\n", text);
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
    setlocale(LC_CTYPE, "");
    signal(SIGPIPE, SIG_IGN);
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
            return finish();
        } else if (++n == count) stop("%s needs a value\n", argument);
        else if (!strcmp(argument, "--shape")) set_size(arguments[n]);
        else if (!strcmp(argument, "--weights")) weights = arguments[n];
        else if (!strcmp(argument, "--seed")) seed = arguments[n];
        else if (!strcmp(argument, "--@number_option@")) threads_or_gpu = (int)number(arguments[n], INT32_MAX);
        else stop("there is no option %s\n", argument);
    }
    if (files != INPUTS + OUTPUTS) stop("give %d input and %d output files\n", INPUTS, OUTPUTS);
    for (int n = INPUTS; n < files; n++) {
        refuse_overwriting(paths[n], weights);
        for (int input = 0; input < INPUTS; input++) refuse_overwriting(paths[n], paths[input]);
    }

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
        show(output_names[n], stdout);
        fputs(": [", stdout);
        for (int axis = 0; axis < outputs[n].rank; axis++)
            printf("%s%" PRId64, axis ? ", " : "", outputs[n].shape[axis]);
        puts("]");
    }
    return finish();
}

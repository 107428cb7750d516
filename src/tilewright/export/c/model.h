/* @mark@
 *
 * A model for @target@. Link @name@.o and @name@_runtime.c, as the Makefile does.
 */
#ifndef TW_@NAME@_H
#define TW_@NAME@_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef TILEWRIGHT_TYPES
#define TILEWRIGHT_TYPES
typedef enum {
    TILEWRIGHT_OK = 0,
    TILEWRIGHT_BAD_ARGUMENT = 1,      /* A null or misaligned pointer, or a number of threads out of range. */
    TILEWRIGHT_BAD_SIZE = 2,          /* Sizes that the model does not accept, or an input's length. */
    TILEWRIGHT_BAD_INDEX = 3,         /* An input's values led to an index that is out of range. */
    TILEWRIGHT_OUT_OF_MEMORY = 4,     /* Also when a thread cannot be started. */
    TILEWRIGHT_WEIGHTS_UNREADABLE = 5,
    TILEWRIGHT_WEIGHTS_TRUNCATED = 6,
    TILEWRIGHT_WEIGHTS_FOREIGN = 7,   /* Not the file that was exported with this code, or damaged. */
    TILEWRIGHT_CPU_UNSUPPORTED = 8,   /* The processor lacks a feature that the code uses. */
    TILEWRIGHT_DEVICE_FAILED = 9      /* The GPU or its driver. */
} tilewright_status;

/* Tensors are dense, row-major and in host memory, for a GPU too. A bool is a byte of 0 or 1. */
typedef struct {
    const void *data; /* Aligned to the size of an element. It is never written. */
    size_t bytes;
} tilewright_input;

typedef struct {
    const void *data;
    size_t bytes;
    int rank;
    const int64_t *shape;
} tilewright_output;
#endif

/* The positions in the arrays that tw_@name@_run takes, and their lengths. */
enum {
@size_constants@    TW_@NAME@_SIZES
};
enum {
@input_constants@    TW_@NAME@_INPUTS
};
enum {
@output_constants@    TW_@NAME@_OUTPUTS
};

/* The weights, working memory and threads. It serves one call at a time, from any thread, and does not
 * survive fork. Instances share nothing. */
typedef struct tw_@name@_instance tw_@name@_instance;

/* Reads and checks the weights file, and needs it no more. For a CPU, `threads_or_gpu` is the number of
 * threads, and 0 means all that the process may use. Otherwise it is the number of the GPU. After a failure,
 * `*instance` is null. */
tilewright_status tw_@name@_create(tw_@name@_instance **instance, const char *weights, int threads_or_gpu);

/* Runs the model and fills in `outputs`. An array with no elements may be null.
 *
 * The instance owns the data and shapes of the outputs. They last until its next run returns, so they may
 * be that run's inputs. After a failure the outputs are zeroed, and the instance can run again. */
tilewright_status tw_@name@_run(tw_@name@_instance *instance, const int64_t *sizes,
    const tilewright_input *inputs, tilewright_output *outputs);

/* The target whose code the instance runs. Of several processors, it is the best that this one can stand for. */
const char *tw_@name@_target(const tw_@name@_instance *instance);

/* Makes the random ops of the runs that follow repeatable. Until then, the system gives the seed. */
void tw_@name@_seed(tw_@name@_instance *instance, uint64_t seed);

/* Frees everything and ends the threads. Null is allowed. */
void tw_@name@_destroy(tw_@name@_instance *instance);

@sessions@/* Why this thread's last call that gives a status failed, or "" if it did not. */
const char *tw_@name@_error(void);

#ifdef __cplusplus
}
#endif
#endif

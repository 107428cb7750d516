/* Greedy decoding with an exported language model. It takes token ids, and prints those that follow.
 *
 *     tilewright export HuggingFaceTB/SmolLM2-135M-Instruct --name llm -o llm
 *     cc -O2 -Illm examples/generate.c llm/llm_runtime.c llm/llm.o -pthread -lm -o generate
 *     ./generate llm/llm.weights 16 504 3575 282 4649 314
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "llm.h"

static int64_t most_likely(const tilewright_output *logits) {
    const float *scores = logits->data;
    int64_t best = 0;
    for (int64_t token = 1; token < logits->shape[1]; token++)
        if (scores[token] > scores[best]) best = token;
    return best;
}

/* The first run reads the whole prompt, and each later one the token before. */
static tilewright_status generate(tw_llm_session *session, int64_t *tokens, int64_t length, int64_t wanted) {
    for (int64_t done = 0; done < wanted; done++, length = 1) {
        int64_t sizes[] = {[TW_LLM_SESSION_SIZE_BATCH] = 1, [TW_LLM_SESSION_SIZE_N] = length};
        tilewright_input ids = {tokens, length * sizeof *tokens};
        tilewright_output logits;
        tilewright_status status = tw_llm_session_run(session, sizes, &ids, &logits);
        if (status) return status;
        tokens[0] = most_likely(&logits);
        printf("%" PRId64 "\n", tokens[0]);
        fflush(stdout);
    }
    return TILEWRIGHT_OK;
}

static int64_t number(const char *text) {
    char *end;
    int64_t value = strtoll(text, &end, 10);
    if (end != text && !*end && value >= 0) return value;
    fprintf(stderr, "error: '%s' is not a whole number\n", text);
    exit(2);
}

int main(int count, char **arguments) {
    if (count < 4) {
        fputs("usage: generate WEIGHTS NEW_TOKENS ID..\n", stderr);
        return 2;
    }
    int64_t wanted = number(arguments[2]), length = count - 3, tokens[length];
    for (int64_t n = 0; n < length; n++) tokens[n] = number(arguments[3 + n]);

    /* The instance only holds the weights, so one thread is enough for it. The session gets all cores. */
    tw_llm_instance *model = NULL;
    tw_llm_session *session = NULL;
    tilewright_status status = tw_llm_create(&model, arguments[1], 1);
    if (!status) status = tw_llm_session_create(&session, model, 0);
    if (!status) status = generate(session, tokens, length, wanted);
    if (status) fprintf(stderr, "error: %s\n", tw_llm_error());
    tw_llm_session_destroy(session);
    tw_llm_destroy(model);
    return status ? 2 : 0;
}

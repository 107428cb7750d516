/* Memory is kept from run to run, so a run at sizes that were seen before allocates nothing. */

/* Blocks serve one purpose each, so that a small tensor never takes the arena's. */
enum { TEMPORARY, STAGED_INPUT, FIRST_DEVICE_OUTPUT, FIRST_HOST_OUTPUT = FIRST_DEVICE_OUTPUT + OUTPUTS };

struct block {
    struct block *next;
    void *memory;
    size_t bytes;
    int purpose;
    enum { IDLE, IN_USE, WITH_CALLER, HELD /* as a session's state */ } state;
};

static void free_block(struct block **link) {
    struct block *block = *link;
    *link = block->next;
    (block->purpose >= FIRST_HOST_OUTPUT ? free : free_on_device)(block->memory);
    free(block);
}

/* The smallest idle block that is large enough. If there is none, a new one replaces those that are not. */
static void *take(int purpose, int64_t wanted) {
    if (failure) return NULL;
    size_t bytes = larger(wanted, 0), outgrown = 0;
    struct block *best = NULL;
    for (struct block *block = current->blocks; block; block = block->next)
        if (block->purpose == purpose && block->state == IDLE && block->bytes >= bytes)
            if (!best || block->bytes < best->bytes) best = block;
    if (!best) {
        for (struct block **link = &current->blocks; *link;) {
            if ((*link)->purpose == purpose && (*link)->state == IDLE) {
                outgrown = larger(outgrown, (*link)->bytes);
                free_block(link);
            } else {
                link = &(*link)->next;
            }
        }
        bytes = larger(bytes, outgrown + outgrown / 4); /* What grew once may grow again. */
        if (!(best = allocate_on_host(sizeof *best))) return NULL;
        void *memory = (purpose >= FIRST_HOST_OUTPUT ? allocate_on_host : allocate_on_device)(bytes);
        if (!memory) {
            free(best);
            return NULL;
        }
        *best = (struct block){current->blocks, memory, bytes, purpose, IDLE};
        current->blocks = best;
    }
    best->state = IN_USE;
    return best->memory;
}

/* At the end of a run, its outputs pass to the caller, and those of the run before come back. */
static void settle_blocks(void) {
    for (struct block *block = current->blocks; block; block = block->next)
        if (block->state != HELD)
            block->state = block->state == IN_USE && block->purpose >= FIRST_HOST_OUTPUT ? WITH_CALLER : IDLE;
}

/* A session carries the model's state from one run to the next. Its arrays leave the state out. */
enum {
@session_size_constants@    TW_@NAME@_SESSION_SIZES
};
enum {
@session_input_constants@    TW_@NAME@_SESSION_INPUTS
};
enum {
@session_output_constants@    TW_@NAME@_SESSION_OUTPUTS
};

/* It shares its instance's weights and sequence of random numbers, and has its own state, working memory and
 * threads. It serves one call at a time. Different sessions, and their instance, may run at the same time. */
typedef struct tw_@name@_session tw_@name@_session;

/* The state starts as zeros, and each size that only it has at its least. `threads` is as for an instance, and
 * means nothing for a GPU. The weights last until the instance and all its sessions are destroyed, in any order.
 * After a failure, `*session` is null. */
tilewright_status tw_@name@_session_create(tw_@name@_session **session, tw_@name@_instance *instance, int threads);

/* As tw_@name@_run, but the session owns the outputs. A run that fails leaves the state as it was. */
tilewright_status tw_@name@_session_run(tw_@name@_session *session, const int64_t *sizes,
    const tilewright_input *inputs, tilewright_output *outputs);

/* How many positions it holds of a state that is appended to. */
int64_t tw_@name@_session_length(const tw_@name@_session *session);

/* Keeps only the first positions, without copying. It fails if some state is replaced by each run. */
tilewright_status tw_@name@_session_rewind(tw_@name@_session *session, int64_t length);

/* Forgets the state, and frees its memory. The last outputs stay. Null is allowed. */
void tw_@name@_session_reset(tw_@name@_session *session);

/* Frees all that is the session's own, and ends its threads. Null is allowed. */
void tw_@name@_session_destroy(tw_@name@_session *session);


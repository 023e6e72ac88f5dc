/* The attribute that stamps.h describes. Its value is the entry's number and most of its key. */
#include "stamps.h"

static uintptr_t value_of(word *log, int64_t comm) {
    return (uintptr_t)log[comm + COMM_KEY] * COMM_COUNT + (comm - COMMS) / COMM_WORDS;
}

static int do_not_copy(void *comm, int keyval, void *state, void *in, void *out, int *is_copied) {
    (void)comm, (void)keyval, (void)state, (void)in, (void)out;
    *is_copied = false;
    return 0;
}

static int free_entry(void *mpi_comm, int keyval, void *value, void *state) {
    (void)mpi_comm, (void)keyval;
    word *log = ((struct stamper *)state)->log;
    int64_t comm = COMMS + (int64_t)((uintptr_t)value % COMM_COUNT) * COMM_WORDS;
    int64_t key = log[comm + COMM_KEY];
    if (!log[comm + COMM_FREED] && value_of(log, comm) == (uintptr_t)value)
        log_free_comm(log, comm, key);
    return 0;
}

void stamp(struct stamper *stamper, word *log, int64_t comm, void *mpi_comm) {
    int keyval;
    atomic_store_explicit(&stamper->log, log, memory_order_release);
    /* Two threads may each make one, and either serves. */
    if (!stamper->has_keyval &&
        !stamper->create_keyval(do_not_copy, free_entry, &keyval, stamper)) {
        stamper->keyval = keyval;
        stamper->has_keyval = true;
    }
    void *value = (void *)value_of(log, comm); /* NOLINT(*-int-to-ptr) */
    if (!stamper->has_keyval || stamper->set_attr(mpi_comm, stamper->keyval, value))
        log_lose_count(log, comm);
    put(&log[comm + COMM_UNSTAMPED], false);
}

/* Requests. MPI replaces the handle of one that is over, and that is how its end is seen. */
#include "shim.h"

#include <pthread.h>
#include <stdlib.h>

enum { SLOTS = 4096, WAYS = 8, FEW = 16 };

static struct request {
    intptr_t handle; /* 0 for an empty slot */
    int64_t ticket, record, counter;
} requests[SLOTS + WAYS];
/* As soon as MPI has ended a request, it may give the handle to another thread, whose request is in
 * the table before the wait has returned. Their tickets tell the two apart. */
static int64_t last_ticket;
struct awaited {
    intptr_t handle;
    int64_t ticket; /* 0 if the request is not known */
};
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Returns the slot, among those of this handle, that holds `wanted`. */
static struct request *find(intptr_t handle, intptr_t wanted) {
    struct request *first = &requests[((uint64_t)handle * UINT64_C(0x9E3779B97F4A7C15)) >> 52U];
    for (struct request *each = first; handle && each < first + WAYS; each++) {
        if (each->handle == wanted)
            return each;
    }
    return NULL;
}

static void finish(struct request *request, bool succeeded) {
    if (!request)
        return;
    log_finish(flight, request->record, request->counter, succeeded);
    request->handle = 0;
}

/* Returns a request as C has it, since Fortran may end one of C's; 0 for MPI_REQUEST_NULL. */
static intptr_t request_at(const struct call *call, int index) {
    intptr_t handle = handle_at(call, call->function->made, index, mpi.is_open_mpi);
    if (mpi.is_open_mpi && call->symbol->error != NONE)
        handle = (intptr_t)mpi.Request_f2c((int)handle);
    return handle == mpi.no_request ? 0 : handle;
}

void track(struct call *call, int64_t comm, int64_t record, int64_t counter) {
    intptr_t handle = request_at(call, 0);
    pthread_mutex_lock(&lock);
    /* It ended unseen, or is the one handle that all get which are over at once. */
    finish(find(handle, handle), true);
    struct request *slot = find(handle, 0), made = {handle, ++last_ticket, record, counter};
    if (slot) {
        *slot = made;
    } else {
        put(&flight[comm + COMM_INEXACT], true);
        finish(&made, true);
    }
    pthread_mutex_unlock(&lock);
}

bool pass_on_untracked(struct call *call) {
    if (!pass_on(call))
        return false;
    intptr_t handle = request_at(call, 0);
    pthread_mutex_lock(&lock);
    finish(find(handle, handle), true); /* it ended unseen */
    pthread_mutex_unlock(&lock);
    return true;
}

void untracked(struct call *call) { pass_on_untracked(call); }

static struct request *find_again(struct awaited awaited) {
    struct request *request = find(awaited.handle, awaited.handle);
    return request && request->ticket == awaited.ticket ? request : NULL;
}

static int64_t begin_wait(struct call *call, const struct awaited *awaited, int count) {
    int known = 0, unknown = 0;
    for (int at = 0; at < count; at++) {
        known += awaited[at].ticket != 0;
        unknown += awaited[at].handle && !awaited[at].ticket;
    }
    /* A request that is not known may be the one that ends the wait. */
    bool is_opaque = !known || (unknown && call->function->kind[6] == 'n'); /* wait-any */
    struct operation operation = operation_of(call, is_opaque ? 0 : NONE, false);
    int64_t wait = log_begin(flight, &operation, false);
    for (int at = 0; at < count; at++) {
        const struct request *request = find_again(awaited[at]);
        log_awaits(flight, wait, request ? request->record : NO_RECORD);
    }
    return wait;
}

void wait_or_test(struct call *call) {
    const struct function *f = call->function;
    int count = f->count == NONE ? 1 : number(call, f->count);
    struct awaited few[FEW], *awaited = count <= FEW ? few : malloc(count * sizeof *awaited);
    if (!awaited || !call->args[f->made])
        count = 0;
    for (int at = 0; at < count; at++)
        awaited[at].handle = request_at(call, at);
    pthread_mutex_lock(&lock);
    for (int at = 0; at < count; at++) {
        const struct request *request = find(awaited[at].handle, awaited[at].handle);
        awaited[at].ticket = request ? request->ticket : 0;
    }
    int64_t wait = f->kind ? begin_wait(call, awaited, count) : 0;
    pthread_mutex_unlock(&lock);
    bool succeeded = pass_on(call), is_any_over = false;
    for (int at = 0; at < count; at++) {
        if (awaited[at].handle != request_at(call, at)) {
            pthread_mutex_lock(&lock);
            finish(find_again(awaited[at]), succeeded);
            pthread_mutex_unlock(&lock);
            is_any_over = true;
        }
    }
    if (f->kind)
        log_end(flight, wait, succeeded);
    else if (!is_any_over)
        put(&flight[AT_POLLED], log_now());
    if (awaited != few)
        free(awaited);
}

void drop_request(struct call *call) {
    intptr_t handle = call->args[0] ? request_at(call, 0) : 0;
    pthread_mutex_lock(&lock);
    struct request *request = find(handle, handle);
    if (request)
        request->counter = 0;
    finish(request, true);
    pthread_mutex_unlock(&lock);
    pass_on(call);
}

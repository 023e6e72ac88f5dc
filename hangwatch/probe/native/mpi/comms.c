/* Communicators and files. Their entries in the log are shared with the mpi4py adapter. */
#include "shim.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { RANGE_BYTES = 24, LONGEST_SUFFIX = 40, GROUP_TAG = 2 };
#define FILE_HANDLES (INT64_MAX / 2) /* apart from any communicator's */

struct members {
    int size;    /* 0 for one whose peers are not all of this job, or not its own members */
    int ranks[]; /* of the job */
};

/* What C adds to an entry. Another thread may give the entry to another communicator at any time,
 * so `members` is used only under the lock. */
static struct slot {
    word key;
    _Atomic bool is_followed;
    struct members *members;
} slots[COMM_COUNT];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct slot *slot_of(int64_t comm) { return &slots[(comm - COMMS) / COMM_WORDS]; }

static size_t bytes_for(int size) { return sizeof(struct members) + size * sizeof(int); }

/* Frees the group. The caller frees what this returns, which is NULL if there is no memory. */
static struct members *members_of_group(arg group) {
    int size = 0;
    arg world = NULL;
    mpi.Group_size(group, &size), mpi.Comm_group(mpi.Comm_f2c(mpi.world), &world);
    struct members *found = calloc(1, bytes_for(size));
    int *places = found && size ? malloc(size * sizeof(int)) : NULL;
    for (int at = 0; places && at < size; at++)
        places[at] = at;
    bool is_whole = places && !mpi.Group_translate_ranks(group, size, places, world, found->ranks);
    mpi.Group_free(&group), mpi.Group_free(&world);
    free(places);
    for (int at = 0; at < size; at++)
        is_whole = is_whole && found->ranks[at] >= 0;
    if (is_whole)
        found->size = size;
    else
        flight[AT_FLAGS] |= CONNECTED;
    return found;
}

static struct members *ask_members(int handle) {
    arg comm = mpi.Comm_f2c(handle), group = NULL;
    int is_inter = 0;
    if (mpi.Comm_test_inter(comm, &is_inter) || is_inter || mpi.Comm_group(comm, &group))
        return calloc(1, bytes_for(0));
    return members_of_group(group);
}

static struct members *copy_members(int64_t comm) {
    pthread_mutex_lock(&lock);
    const struct members *own = slot_of(comm)->members;
    struct members *copy = own ? malloc(bytes_for(own->size)) : NULL;
    if (copy)
        memcpy(copy, own, bytes_for(own->size));
    pthread_mutex_unlock(&lock);
    return copy;
}

/* Returns what `plain` in members.py does. The caller frees it. */
static char *as_ranges(const struct members *members) {
    int64_t size = flight[AT_SIZE];
    bool *has = members ? calloc(size + 1, sizeof(bool)) : NULL;
    char *text = has ? calloc(members->size + 1, RANGE_BYTES) : NULL, *end = text;
    for (int at = 0; text && at < members->size; at++)
        has[members->ranks[at]] = true;
    for (int rank = 0; text && rank < size; rank++) {
        if (has[rank] && (!rank || !has[rank - 1]))
            end += sprintf(end, "%s%d-", end == text ? "" : ",", rank);
        if (has[rank] && !has[rank + 1])
            end += sprintf(end, "%d", rank);
    }
    free(has);
    return text;
}

static bool has_members(int64_t comm, const struct members *members) {
    char *ranges = as_ranges(members);
    bool has = ranges && log_digest(ranges) == flight[comm + COMM_GROUP];
    free(ranges);
    return has;
}

static void set_members(struct communicator *comm, const char *ranges) {
    ranges = ranges ? ranges : "";
    comm->members = log_string(flight, ranges, strlen(ranges), ROOM_FOR_TEXT);
    comm->group = log_digest(ranges);
    comm->exact = comm->exact && *ranges;
}

/* Returns the position of the communicator's entry, or 0. See log_key for `number`. */
static int64_t add(struct communicator comm, int64_t number) {
    int64_t key = log_key(flight, &comm, number), at = log_add_comm(flight, key, &comm);
    return at == SPARE ? 0 : at;
}

static int64_t add_with(struct communicator comm, int64_t number, const struct members *members) {
    char *ranges = as_ranges(members);
    set_members(&comm, ranges);
    free(ranges);
    return add(comm, number);
}

/* Takes over the members, and frees them if there is no entry. */
static void keep(int64_t comm, struct members *members) {
    if (comm) {
        struct slot *slot = slot_of(comm);
        bool is_followed = members && members->size;
        if (!is_followed) /* mpi4py counts calls on an intercommunicator, and would miss ours */
            log_lose_count(flight, comm);
        pthread_mutex_lock(&lock);
        struct members *former = slot->members;
        slot->members = members, members = former;
        atomic_store_explicit(&slot->is_followed, is_followed, memory_order_release);
        put(&slot->key, flight[comm + COMM_KEY]);
        pthread_mutex_unlock(&lock);
    }
    free(members);
}

static void stamp_new(int64_t comm, int handle) {
    if (comm)
        stamp(&mpi.stamper, flight, comm, mpi.Comm_f2c(handle));
}

/* Returns the entry of a communicator that C has not used yet. `comm` is the one it has, or 0. */
static int64_t meet(int handle, int64_t comm) {
    struct members *members = ask_members(handle);
    if (comm && atomic_exchange(&flight[comm + COMM_UNSTAMPED], false)) {
        if (has_members(comm, members))
            stamp_new(comm, handle);
        else
            log_retire(flight, handle), comm = 0;
    }
    if (!comm) {
        /* Nobody saw the others being made, so their members need not agree on a key. */
        bool is_predefined = handle == mpi.world || handle == mpi.self;
        const char *name = handle == mpi.world ? "COMM_WORLD" : "COMM_SELF";
        name = is_predefined ? name : "a communicator";
        int64_t name_id = log_string(flight, name, strlen(name), ROOM_FOR_NAMES);
        struct communicator met = {log_digest(name), name_id, .handle = handle,
                                   .exact = is_predefined};
        comm = add_with(met, is_predefined, members);
    }
    keep(comm, members);
    return comm;
}

int64_t comm_of(int handle) {
    if (handle == mpi.no_comm)
        return 0;
    int64_t comm = log_find_comm(flight, handle);
    if (!comm || slot_of(comm)->key != flight[comm + COMM_KEY])
        comm = meet(handle, comm);
    return comm && slot_of(comm)->is_followed ? comm : 0;
}

int64_t comm_of_init(const char *members) {
    struct communicator comm = {log_digest("MPI_Init"), .handle = NONE, .exact = true};
    set_members(&comm, members);
    return add(comm, 0);
}

int64_t job_rank(int64_t comm, int rank) {
    pthread_mutex_lock(&lock);
    const struct members *members = slot_of(comm)->members;
    int64_t found = members && rank >= 0 && rank < members->size ? members->ranks[rank] : ANY;
    pthread_mutex_unlock(&lock);
    return found;
}

static int comm_at(const struct call *call, int at) {
    intptr_t made = handle_at(call, at, 0, mpi.is_open_mpi);
    if (call->symbol->error != NONE)
        return (int)made;
    return made ? mpi.Comm_c2f((arg)made) : mpi.no_comm; /* NOLINT(*-int-to-ptr) */
}

/* Describes the communicator that a call has put at this position, and says whether to add it. */
static bool describe_child(const struct call *call, int at, int64_t parent,
                           struct communicator *child) {
    int handle = comm_at(call, at);
    if (handle == mpi.no_comm)
        return false;
    log_retire(flight, handle); /* that of an earlier one which had no stamp */
    if (!parent)
        return false;
    char suffix[LONGEST_SUFFIX + 1] = ".";
    strncat(suffix, call->function->name, LONGEST_SUFFIX - 1);
    *child = log_child_of(flight, parent, "", suffix);
    child->handle = handle;
    return true;
}

void make_comm(struct call *call) {
    int64_t parent = comm_of(comm_handle(call, 0));
    struct communicator child;
    if (!pass_on_together(call, parent) ||
        !describe_child(call, call->function->made, parent, &child))
        return;
    int64_t seq = flight[parent + COMM_SEQ];
    if (call->function->kind[0] == 'e') { /* only a part of the parent calls it, under one tag */
        child.origin = log_mix(child.origin, number(call, GROUP_TAG));
        seq = 0;
    }
    struct members *members = ask_members((int)child.handle);
    int64_t comm = add_with(child, seq, members);
    keep(comm, members);
    stamp_new(comm, (int)child.handle);
}

/* The two groups of an intercommunicator are not followed, and nor is what they merge into. */
void join_comms(struct call *call) {
    struct communicator child;
    comm_of(comm_handle(call, 0));
    if (pass_on_together(call, 0))
        describe_child(call, call->function->made, 0, &child);
}

void copy_comm(struct call *call) {
    int64_t parent = comm_of(comm_handle(call, 0));
    struct communicator child;
    if (!pass_on_together(call, parent) ||
        !describe_child(call, call->function->made, parent, &child))
        return;
    int64_t comm = add(child, flight[parent + COMM_SEQ]);
    keep(comm, copy_members(parent));
    stamp_new(comm, (int)child.handle);
}

/* The copy may not be touched until the request is over, so its first use stamps it. */
void copy_comm_later(struct call *call) {
    int64_t parent = comm_of(comm_handle(call, 0));
    struct communicator child;
    if (!begin_together(call, parent) ||
        !describe_child(call, call->function->made - 1, parent, &child))
        return;
    int64_t comm = add(child, flight[parent + COMM_SEQ]);
    if (comm)
        put(&flight[comm + COMM_UNSTAMPED], true);
}

/* Once MPI has freed the handle, another thread may have been given it. So that is too late. */
void free_comm(struct call *call) {
    int handle = call->args[0] ? comm_at(call, 0) : mpi.no_comm;
    if (handle != mpi.no_comm && handle != mpi.world && handle != mpi.self)
        log_retire(flight, handle);
    call->function->kind ? pass_on_together(call, 0) : pass_on(call);
}

/* Returns a file as C has it, so that C and Fortran know it by one handle. */
static arg file_at(const struct call *call, int at, bool is_pointed_to) {
    if (call->symbol->error != NONE)
        return mpi.File_f2c ? mpi.File_f2c(number(call, at)) : NULL;
    return is_pointed_to && call->args[at] ? *(arg *)call->args[at] : call->args[at];
}

static int64_t handle_of(arg file) { return FILE_HANDLES + (intptr_t)file; }

/* A file cannot be stamped. One that was closed unseen shows when another takes its handle with
 * other members; with the same members, they go on counting alike. */
static int64_t comm_of_file(arg file) {
    int64_t comm = log_find_comm(flight, handle_of(file));
    arg group = NULL;
    if (!comm || !mpi.File_get_group || mpi.File_get_group(file, &group))
        return 0;
    struct members *members = members_of_group(group);
    if (!has_members(comm, members))
        log_retire(flight, handle_of(file)), comm = 0;
    free(members);
    return comm;
}

void open_file(struct call *call) {
    int64_t parent = comm_of(comm_handle(call, 0));
    if (!pass_on_together(call, parent))
        return;
    int64_t handle = handle_of(file_at(call, call->function->made, true));
    log_retire(flight, handle);
    if (parent) {
        struct communicator file = log_child_of(flight, parent, "a File of ", "");
        file.handle = handle;
        add(file, flight[parent + COMM_SEQ]);
    }
}

void on_file(struct call *call) { pass_on_together(call, comm_of_file(file_at(call, 0, false))); }

void close_file(struct call *call) {
    int64_t comm = comm_of_file(file_at(call, 0, true)), key = comm ? flight[comm + COMM_KEY] : 0;
    if (pass_on_together(call, comm) && comm)
        log_free_comm(flight, comm, key);
}

/* Finds out which MPI the process has, and takes each call that a stand-in hands over. */
#include "objects.h"
#include "shim.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BUCKETS = 1024, LONGEST_VERSION = 8192 };

struct mpi mpi;

static const void *_Atomic in_library;
static _Atomic enum { UNASKED, DESCRIBED, UNKNOWN } state;

static int as_number(arg handle) { return (int)(intptr_t)handle; }
static arg as_handle(int number) { return (arg)(intptr_t)number; } /* NOLINT(*-int-to-ptr) */

/* Returns the address that MPI itself has for one of its variables. The program may hold a copy. */
static intptr_t variable(const struct object *library, const char *name) {
    for (struct import import = {0}; next_import(library, &import);) {
        if (!strcmp(import.name, name) && !import.relocation->r_addend)
            return (intptr_t)*import.slot;
    }
    return (intptr_t)definition(library, name);
}

#define FIND(name) (mpi.name = definition(&library, "PMPI_" #name), missing += !mpi.name)

static bool describe(void) {
    struct object library;
    if (!find_object(in_library, &library))
        return false;
    static char version[LONGEST_VERSION];
    int missing = 0, length;
    int (*get_version)(char *, int *) = definition(&library, "PMPI_Get_library_version");
    if (!get_version || get_version(version, &length))
        return false;
    if (!strncmp(version, "Open MPI v4.", 12) || !strncmp(version, "Open MPI v5.", 12)) {
        mpi = (struct mpi){.is_open_mpi = true, .self = 1, .no_comm = 2, .nobody = -2};
        mpi.no_request = variable(&library, "ompi_request_null");
        mpi.no_type = variable(&library, "ompi_mpi_datatype_null");
        FIND(Request_f2c), FIND(Comm_c2f), FIND(Comm_f2c), FIND(Type_f2c), FIND(Type_size);
    } else if (!strncmp(version, "MPICH Version:", 14)) {
        mpi = (struct mpi){.world = 0x44000000, .self = 0x44000001, .no_comm = 0x04000000};
        mpi.no_request = 0x2c000000, mpi.nobody = -1;
        mpi.Comm_c2f = as_number, mpi.Comm_f2c = as_handle;
    } else {
        return false;
    }
    FIND(Initialized), FIND(Finalized), FIND(Query_thread), FIND(Comm_rank), FIND(Comm_size);
    FIND(Comm_test_inter), FIND(Comm_group), FIND(Group_free), FIND(Group_translate_ranks);
    FIND(Group_size);
    mpi.File_f2c = definition(&library, "PMPI_File_f2c");
    mpi.File_get_group = definition(&library, "PMPI_File_get_group");
    mpi.stamper.create_keyval = definition(&library, "PMPI_Comm_create_keyval");
    mpi.stamper.set_attr = definition(&library, "PMPI_Comm_set_attr");
    missing += !mpi.stamper.create_keyval || !mpi.stamper.set_attr;
    return !missing;
}

void use_mpi_at(const void *address) {
    in_library = address;
    state = UNASKED;
}

/* This waits for the first call, since MPI's constructors have not run when it is found. */
static bool is_known(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (state == UNASKED) {
        pthread_mutex_lock(&lock);
        if (state == UNASKED)
            state = describe() ? DESCRIBED : UNKNOWN;
        pthread_mutex_unlock(&lock);
    }
    return state == DESCRIBED;
}

/* A place that calls MPI. It is never freed. */
struct place {
    void *caller;
    _Atomic uint64_t checked, hash; /* `unloads` when its text was last read, and that text's */
    word site;
    struct place *older;
};

/* The agent turns the offset into a line. The site is kept if a library comes back the same. */
static void locate(struct place *place) {
    struct object object;
    char program[PATH_MAX] = "", function[256];
    uint64_t now = unloads, hash = 1;
    if (find_object(place->caller, &object) &&
        (*object.path || readlink("/proc/self/exe", program, PATH_MAX - 1) > 0)) {
        const char *path = *program ? program : object.path;
        (void)snprintf(function, sizeof function, "%.200s+0x%zx",
                       function_at(&object, place->caller),
                       (uintptr_t)place->caller - (uintptr_t)object.base - 1);
        for (const char *letter = path; *letter; letter++)
            hash = hash * 33 + *letter;
        for (const char *letter = function; *letter; letter++)
            hash = hash * 33 + *letter;
        if (atomic_exchange(&place->hash, hash) != hash)
            place->site = log_site(flight, path, 0, function);
    }
    place->checked = now;
}

static int64_t site_of(void *caller) {
    static struct place *_Atomic places[BUCKETS];
    struct place *_Atomic *bucket = &places[(uintptr_t)caller % BUCKETS], *place = *bucket;
    while (place && place->caller != caller)
        place = place->older;
    if (!place) {
        place = malloc(sizeof *place);
        if (!place)
            return SITES;
        *place = (struct place){.caller = caller, .checked = UINT64_MAX, .site = SITES};
        while (!atomic_compare_exchange_weak(bucket, &place->older, place)) {
        }
    }
    if (place->checked != unloads)
        locate(place);
    return place->site;
}

/* MPI, its Fortran layer and PMPI tools call MPI in their turn, which must not be counted. */
static _Thread_local volatile int depth;
static void leave(const int *outer) { depth = *outer; }

void prepare_dispatch(void) { depth = 0; }

int dispatch(struct symbol *symbol, arg *args, void *caller) {
    struct call call = {symbol, symbol->function, args, symbol->next, .site = SITES};
    if (!symbol->was_called)
        symbol->was_called = true;
    /* An error handler may throw. */
    __attribute__((cleanup(leave))) const int outer = depth++;
    if (outer || !is_on() || !is_known() || (call.function->handle != init && !is_ready())) {
        pass_on(&call);
        return call.result;
    }
    if (!has_python && call.function->kind) /* a rank with Python is better placed by its stack */
        call.site = site_of(caller);
    call.function->handle(&call);
    return call.result;
}

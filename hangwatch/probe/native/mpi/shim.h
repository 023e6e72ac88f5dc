/* Records the MPI calls of C, C++ and Fortran, by standing in for MPI's own functions.
 *
 * It is compiled with no mpi.h. Every argument of those functions is an int or a pointer, and each
 * takes one register or stack slot, so all are passed on as they came, whatever the library. */
#pragma once
#define _GNU_SOURCE

#include "../stamps.h"

#define EXPORTED __attribute__((visibility("default")))

typedef void *arg;
enum { MOST_ARGS = 13, NONE = -1 };
typedef int target(arg, arg, arg, arg, arg, arg, arg, arg, arg, arg, arg, arg, arg);

struct call;
typedef void handler(struct call *);

/* A row of functions.c. Positions of arguments count from 0. */
struct function {
    const char *name, *kind; /* as the mpi4py adapter has them, since either may meet the other */
    handler *handle;
    int comm, peer, count; /* a message's tag follows its peer, and its type follows its count */
    int made;              /* where a new request, communicator or file is returned */
    word blocking, async, external; /* its strings in the log, once they are there */
};

/* One of a function's names, in C or in Fortran. */
struct symbol {
    const char *name;
    struct function *function;
    int error; /* Fortran's argument for the outcome, or NONE in C */
};

struct call {
    const struct symbol *symbol;
    struct function *function;
    arg *args;
    target *next;
    int64_t site;
    int result;
};

/* library.c: the MPI library that the process uses. */
extern struct mpi {
    bool is_open_mpi;
    int world, self, no_comm, no_type, nobody; /* as Fortran has them */
    intptr_t no_request;                       /* as C has it */
    int (*Initialized)(int *), (*Finalized)(int *), (*Query_thread)(int *);
    int (*Comm_c2f)(arg), (*Type_c2f)(arg);
    arg (*Comm_f2c)(int), (*Type_f2c)(int);
    int (*Comm_rank)(arg, int *), (*Comm_size)(arg, int *), (*Comm_test_inter)(arg, int *);
    int (*Comm_group)(arg, arg *), (*Group_free)(arg *), (*Type_size)(arg, int *);
    int (*Group_translate_ranks)(arg, int, const int *, arg, int *);
    int (*Group_size)(arg, int *), (*File_get_group)(arg, arg *);
    arg (*File_f2c)(int), (*Request_f2c)(int); /* MPI may be built with no files */
    struct stamper stamper;
} mpi;
int dispatch(const struct symbol *symbol, arg *args, void *caller);
/* Says whether every call comes here first. Half of a job's calls would give wrong counts. */
bool is_first_in_line(void);

/* functions.c. A NULL ends it. */
extern const char *const c_names[];

/* rank.c: the flight log, or NULL while nothing is to be recorded. */
extern word *_Atomic flight;
extern bool has_python;
void open_own_log(void);
bool is_on(void);
bool is_ignored(const char *library);
/* Says whether MPI is running, and numbers the ranks as the log does. */
bool is_ready(void);
handler init, finalize, abort_job;

/* comms.c. A communicator is its position in the log, or 0 if its calls cannot be followed. */
int64_t comm_of(int handle);
int64_t comm_of_init(const char *members);
int64_t job_rank(int64_t comm, int rank);
handler make_comm, join_comms, copy_comm, copy_comm_later, free_comm, open_file, on_file,
    close_file;

/* calls.c */
/* Makes the call, and says whether it succeeded. */
bool pass_on(struct call *call);
int number(const struct call *call, int at);
int comm_handle(const struct call *call, int at);
/* Returns one of the handles that an argument points to. `is_pointer` is what C's type is. */
intptr_t handle_at(const struct call *call, int at, int index, bool is_pointer);
struct operation operation_of(struct call *call, int64_t comm, bool is_async);
/* Makes a call as the next collective of a communicator, or else as a wait for anybody. */
bool pass_on_together(struct call *call, int64_t comm);
/* The same for a call that returns a request. */
bool begin_together(struct call *call, int64_t comm);
handler collective, message, exchange, probe, poll_probe, uncounted;

/* requests.c */
void track(struct call *call, int64_t comm, int64_t record, int64_t counter);
/* Makes a call whose request is not followed, and must not pass for an earlier one. */
bool pass_on_untracked(struct call *call);
handler wait_or_test, drop_request, untracked;

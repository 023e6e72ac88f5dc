/* Ties an entry of the flight log to one of MPI's communicators.
 *
 * MPI gives a handle out again, and no list of wrapped calls sees every way of freeing one: code
 * may call PMPI, or lie in a library that is not followed. So the communicator gets an attribute,
 * which MPI itself deletes before the handle is free, and that frees the entry.
 *
 * Stamp a communicator only when it is new. One that nobody saw being made may first be met in a
 * callback of its own deletion, when MPI cannot take another attribute. */
#pragma once

#include "flightlog.h"

/* A communicator is a pointer or an int, and either is passed in one register. */
typedef int copy_callback(void *comm, int keyval, void *state, void *in, void *out, int *is_copied);
typedef int delete_callback(void *comm, int keyval, void *value, void *state);

struct stamper {
    int (*create_keyval)(copy_callback *, delete_callback *, int *, void *);
    int (*set_attr)(void *, int, void *);
    word *_Atomic log;
    _Atomic int keyval;
    _Atomic bool has_keyval;
};

/* `comm` is the position of an entry, and `mpi_comm` is its handle as C has it. */
void stamp(struct stamper *stamper, word *log, int64_t comm, void *mpi_comm);

/* Writes the flight log from C, by the same rules as ../flightlog/ does from Python.
 *
 * All state lies in the log, so any number of libraries and threads can write to one at once. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "flightlog_layout.h"

enum { NO_RECORD = -1 };

/* What is known of an operation as it begins. `comm` is a key; `call` and `dtype` are strings. */
struct operation {
    int64_t call, site, comm, seq, peer, tag, nbytes, dtype;
};

/* Assigning to a word would wait for every earlier store to reach memory. */
static inline void put(word *at, int64_t value) {
    atomic_store_explicit(at, value, memory_order_release);
}

int64_t log_now(void);

/* Returns the id of a string whose fields are parted by NUL; 0 once the table is filled to `room`.
 * The same text gets the same id again. */
int64_t log_string(word *log, const char *text, size_t length, int64_t room);
/* Returns the id of a function. Kinds and modes are those of model/operation.py. */
int64_t log_call(word *log, const char *name, const char *kind, const char *mode, bool must_match);
/* Returns the position of a new call site. The word after it counts its collectives. */
int64_t log_site(word *log, const char *file, int line, const char *function);

/* Records the start of an operation. Pass what this returns to log_end, exactly once. */
int64_t log_begin(word *log, const struct operation *operation, bool is_async);
void log_end(word *log, int64_t record, bool succeeded);
/* Ends a message. `counter` is the count of its channel that success raises, or 0. */
void log_finish(word *log, int64_t record, int64_t counter, bool succeeded);
/* Records that the operation `wait` waits for the operation `record`. */
void log_awaits(word *log, int64_t wait, int64_t record);

/* tables.c: communicators and channels. ../flightlog/comms.py says how a key is made. */

/* `name` and `members` are strings. `handle` is MPI's for Fortran, or -1. */
struct communicator {
    int64_t origin, name, members, group, handle;
    bool exact;
};

/* These two do as `digest` and `mix` in comms.py. */
int64_t log_digest(const char *text);
int64_t log_mix(int64_t first, int64_t second);
/* Counts a communicator of this family. Past the table's end, it returns new negative numbers. */
int64_t log_count_family(word *log, int64_t family);
/* Returns the key of a communicator. With 0 as `number`, it counts one of the family. */
int64_t log_key(word *log, struct communicator *comm, int64_t number);
/* Describes a communicator with the parent's members, whose name is the parent's and `suffix`. */
struct communicator log_child_of(word *log, int64_t parent, const char *prefix, const char *suffix);
/* Returns the position of the handle's entry, which is new if it had none; SPARE for no room. */
int64_t log_add_comm(word *log, int64_t key, const struct communicator *comm);
/* Returns the position of the communicator with this handle, or 0. */
int64_t log_find_comm(word *log, int64_t handle);
/* Marks an entry for reuse, unless it has gone to a communicator with another key. */
void log_free_comm(word *log, int64_t comm, int64_t key);
/* Frees whatever entry a handle has. */
void log_retire(word *log, int64_t handle);
/* Returns the position of the counts for a rank of the job and a tag, or SPARE. */
int64_t log_channel(word *log, int64_t comm, int64_t key, int64_t peer, int64_t tag);

/* Counts a collective. MPI lets only one thread at a time call those of a communicator. */
static inline int64_t log_next_seq(word *log, int64_t comm) {
    int64_t seq = log[comm + COMM_SEQ] + 1;
    put(&log[comm + COMM_SEQ], seq);
    return seq;
}
/* Notes that other members may have counted the communicator's collectives otherwise. */
static inline void log_lose_count(word *log, int64_t comm) {
    put(&log[comm + COMM_INEXACT], true);
    put(&log[comm + COMM_ADRIFT], true);
}

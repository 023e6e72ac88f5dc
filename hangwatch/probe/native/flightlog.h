/* Writes the flight log from C, by the same rules as ../flightlog/ does from Python.
 *
 * All state lies in the log, so any number of libraries and threads can write to one at once.
 * Positions are those of ../flightlog/layout.py, and a test keeps the two alike. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef _Atomic int64_t word;

#define MAGIC INT64_C(0x68616E6777617401)

enum {
    AT_MAGIC,
    AT_FLAGS,
    AT_PID,
    AT_RANK,
    AT_SIZE,
    AT_MAIN_THREAD,
    AT_STARTED,
    AT_MOVED,
    AT_POLLED,
    AT_UNTRACKED,
    AT_PHASE,
    AT_PHASE_SINCE,
    AT_MODULE,
};
enum { AT_EXITED = 16, AT_COMMS_USED, AT_CHANNELS_USED, AT_SITES_USED, AT_NOTES_CHANGED };
enum { AT_INDEX = 23, AT_CURSOR, AT_STRINGS_USED };
enum { JOINED = 1, BLIND = 2, CONNECTED = 8, THREADED = 64, PARTIAL = 128 };
enum { OTHER_THREAD, USER_THREAD, SERVICE_THREAD };
enum { COMM_KEY, COMM_NAME, COMM_MEMBERS, COMM_SEQ, COMM_INEXACT, COMM_TIMEOUT };
enum { COMM_HANDLE = 6, COMM_GROUP, COMM_ADRIFT, COMM_FREED, COMM_UNSTAMPED, COMM_NEXT };
enum { COMM_CHANNELS = 12, COMM_WORDS };
enum { CHANNEL_COMM, CHANNEL_PEER, CHANNEL_TAG, CHANNEL_SENT, CHANNEL_RECEIVED, CHANNEL_HELD };
enum { CHANNEL_NEXT = 6, CHANNEL_WORDS };
enum { INDEX, CALL, SITE, COMM, SEQ, PEER, TAG, NBYTES, DTYPE, THREAD, PHASE, BEGIN, END };
enum { AWAITED_BY = 13, LABEL_BYTES, CHECK, RECORD_WORDS };
enum {
    HEADER_WORDS = 48,
    ANY = -1,
    NO_RECORD = -1,
    SPARE = HEADER_WORDS - COMM_WORDS,
    THREADS = HEADER_WORDS,
    THREAD_WORDS = 3,
    THREAD_COUNT = 256,
    SITES = THREADS + THREAD_WORDS * THREAD_COUNT + 2 * 64,
    SITE_WORDS = 2,
    SITE_COUNT = 4096,
    COMMS = SITES + SITE_WORDS * SITE_COUNT,
    COMM_COUNT = 1024,
    CHANNELS = COMMS + COMM_WORDS * COMM_COUNT,
    CHANNEL_COUNT = 4096,
    TAG_CLASSES = 251,
    TABLES_LOCK = CHANNELS + CHANNEL_WORDS * CHANNEL_COUNT,
    NEXT_COMM = TABLES_LOCK + 1,
    UNUSED_CHANNEL = TABLES_LOCK + 2,
    FAMILIES_USED = TABLES_LOCK + 3,
    COMM_BUCKETS = TABLES_LOCK + 4,
    FAMILIES = COMM_BUCKETS + COMM_COUNT,
    FAMILY_WORDS = 2,
    FAMILY_COUNT = 4096,
    RING = FAMILIES + FAMILY_WORDS * FAMILY_COUNT,
    RECORD_COUNT = 1024,
    RESERVED_EVERY = 8,
    LABELS_BYTES = 8 * (RING + RECORD_WORDS * RECORD_COUNT),
    LABEL_SIZE = 192,
    NOTES_BYTES = LABELS_BYTES + LABEL_SIZE * RECORD_COUNT,
    NOTE_EXIT = 1,
    NOTE_SIZE = 16384,
    NOTE_COUNT = 16,
    STRINGS_BYTES = NOTES_BYTES + NOTE_SIZE * NOTE_COUNT,
    STRINGS_SIZE = 512 * 1024,
    ROOM_FOR_NAMES = STRINGS_SIZE / 2,
    ROOM_FOR_TEXT = STRINGS_SIZE / 8 * 7,
    FILE_BYTES = STRINGS_BYTES + STRINGS_SIZE,
};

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

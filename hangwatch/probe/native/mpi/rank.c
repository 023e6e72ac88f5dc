/* The process as a rank: its flight log, its threads, and its beginning and end. */
#include "shim.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MPI_THREAD_MULTIPLE = 3 };

word *_Atomic flight;
bool has_python;

static void stop(void) { flight = NULL; }

bool open_log(const char *path) {
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return false;
    word *found = mmap(NULL, FILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    bool is_whole = found != MAP_FAILED && lseek(file, 0, SEEK_END) == FILE_BYTES;
    close(file);
    if (is_whole && found[AT_PID] == getpid() && !pthread_atfork(NULL, NULL, stop))
        flight = found;
    return flight;
}

bool is_on(void) { return flight && !((uint64_t)flight[AT_FLAGS] & (unsigned)BLIND); }

/* Adds a thread to the table, unless it is there. `ident` is 0 for another than the caller. */
static void note_thread(int64_t ident, int64_t tid, int role) {
    for (int at = THREADS; at < THREADS + THREAD_WORDS * THREAD_COUNT; at += THREAD_WORDS) {
        int64_t found = 0;
        if (atomic_compare_exchange_strong(&flight[at + 1], &found, tid))
            put(&flight[at + 2], role);
        if (!found || found == tid) {
            if (ident)
                put(&flight[at], ident);
            return;
        }
    }
}

static void note_all_threads(int role) {
    DIR *folder = opendir("/proc/self/task");
    if (!folder)
        return;
    for (struct dirent *entry = readdir(folder); entry; entry = readdir(folder)) {
        long tid = strtol(entry->d_name, NULL, 10);
        if (tid && tid != getpid())
            note_thread(0, tid, role);
    }
    closedir(folder);
}

static void note_exit(int status, void *unused) {
    (void)unused;
    if (!flight || flight[AT_EXITED])
        return;
    char *note = (char *)flight + NOTES_BYTES + (ptrdiff_t)NOTE_EXIT * NOTE_SIZE;
    uint32_t length = sprintf(note + sizeof length, "%" PRId64 "%c%d", log_now(), 0, status);
    memcpy(note, &length, sizeof length);
    flight[AT_NOTES_CHANGED]++;
    put(&flight[AT_EXITED], log_now());
}

/* The log was made for whatever program would follow, and only now is it known to be of use. */
static void publish(void) {
    if (has_python || flight[AT_MAGIC])
        return;
    claim_descendants();
    on_exit(note_exit, NULL);
    put(&flight[AT_MAIN_THREAD], (int64_t)pthread_self());
    put(&flight[AT_MOVED], log_now());
    put(&flight[AT_MAGIC], MAGIC);
}

bool is_ready(void) {
    static _Atomic bool has_joined;
    static _Thread_local bool is_noted;
    int has_begun = 0, has_ended = 0, rank = 0, size = 0, level = 0;
    if (mpi.Initialized(&has_begun) || !has_begun || mpi.Finalized(&has_ended) || has_ended)
        return false;
    if (!has_joined) {
        arg world = mpi.Comm_f2c(mpi.world);
        mpi.Comm_rank(world, &rank), mpi.Comm_size(world, &size), mpi.Query_thread(&level);
        if (rank != flight[AT_RANK] || size != flight[AT_SIZE])
            return false;
        publish();
        flight[AT_FLAGS] |= JOINED;
        if (!has_python && level == MPI_THREAD_MULTIPLE)
            flight[AT_FLAGS] |= THREADED;
        has_joined = true;
    }
    if (!is_noted && (int64_t)pthread_self() != flight[AT_MAIN_THREAD])
        note_thread((int64_t)pthread_self(), syscall(SYS_gettid), USER_THREAD);
    is_noted = true;
    return true;
}

void init(struct call *call) {
    char members[32];
    (void)snprintf(members, sizeof members, "0-%" PRId64, flight[AT_SIZE] - 1);
    publish();
    note_all_threads(OTHER_THREAD);
    pass_on_together(call, comm_of_init(members));
    note_all_threads(SERVICE_THREAD);
    is_ready();
}

void finalize(struct call *call) {
    struct operation operation = operation_of(call, comm_of(mpi.world), false);
    int64_t record = log_begin(flight, &operation, false);
    log_end(flight, record, pass_on(call));
}

void abort_job(struct call *call) {
    note_exit(number(call, 1) ? number(call, 1) : 1, NULL);
    pass_on(call);
}

/* Gives out the flight log's entries for communicators and channels.
 *
 * One that exists is found with no lock. Changes take the log's lock, so that two threads which
 * meet the same communicator or channel get the same entry. Nothing waits while it holds that. */
#include "flightlog.h"

#include <string.h>
#include <time.h>

enum { LONGEST_NAME = 80, LONGEST_AFFIX = 40, HINTS = 1024, SPINS = 200, NAPS = 100000 };

static word *lock(word *log) {
    for (int tries = 0; atomic_exchange(&log[TABLES_LOCK], true); tries++) {
        if (tries > SPINS + NAPS) { /* the job has written over it, and must not hang for that */
            log[AT_FLAGS] |= BLIND;
            break;
        }
        if (tries > SPINS)
            nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
    }
    return log;
}
static void unlock(word **log) { put(&(*log)[TABLES_LOCK], false); }
/* Holds the lock to the end of the block. NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define HOLD(log) __attribute__((cleanup(unlock), unused)) word *held = lock(log)

int64_t log_digest(const char *text) {
    unsigned __int128 rest = 0;
    for (size_t at = strlen(text); at--;)
        rest = (rest * 256 + (unsigned char)text[at]) % (INT64_MAX - 24);
    return rest ? (int64_t)rest : 1;
}

int64_t log_mix(int64_t first, int64_t second) {
    uint64_t mixed = (uint64_t)first * UINT64_C(0x9E3779B97F4A7C15) + (uint64_t)second;
    mixed = (mixed ^ mixed >> 30U) * UINT64_C(0xBF58476D1CE4E5B9);
    mixed = (mixed ^ mixed >> 27U) * UINT64_C(0x94D049BB133111EB);
    mixed = (mixed ^ mixed >> 31U) >> 1U;
    return mixed ? (int64_t)mixed : 1;
}

int64_t log_count_family(word *log, int64_t family) {
    HOLD(log);
    int64_t used = log[FAMILIES_USED];
    for (int64_t at = 0; at < used && at < FAMILY_COUNT; at++) {
        if (log[FAMILIES + at * FAMILY_WORDS] == family)
            return ++log[FAMILIES + at * FAMILY_WORDS + 1];
    }
    put(&log[FAMILIES_USED], used + 1);
    if (used >= FAMILY_COUNT)
        return -used;
    put(&log[FAMILIES + used * FAMILY_WORDS], family);
    return ++log[FAMILIES + used * FAMILY_WORDS + 1];
}

int64_t log_key(word *log, struct communicator *comm, int64_t number) {
    if (!number)
        number = log_count_family(log, log_mix(comm->origin, comm->group));
    comm->exact = comm->exact && number > 0;
    return log_mix(log_mix(comm->origin, number), comm->group);
}

static char *add_text(char *end, const char *text, size_t length) {
    return (char *)memcpy(end, text, length) + length;
}

struct communicator log_child_of(word *log, int64_t parent, const char *prefix,
                                 const char *suffix) {
    const char *kept = (char *)log + STRINGS_BYTES + log[parent + COMM_NAME];
    uint32_t length;
    memcpy(&length, kept, sizeof length);
    size_t shown = length < LONGEST_NAME ? length : LONGEST_NAME;
    char name[LONGEST_NAME + 2 * LONGEST_AFFIX];
    char *end = add_text(name, prefix, strnlen(prefix, LONGEST_AFFIX));
    end = add_text(end, kept + sizeof length + length - shown, shown);
    end = add_text(end, suffix, strnlen(suffix, LONGEST_AFFIX));
    const char *start = end - name > LONGEST_NAME ? end - LONGEST_NAME : name;
    return (struct communicator){
        .origin = log[parent + COMM_KEY],
        .name = log_string(log, start, end - start, ROOM_FOR_NAMES),
        .members = log[parent + COMM_MEMBERS],
        .group = log[parent + COMM_GROUP],
        .handle = -1,
        .exact = !log[parent + COMM_ADRIFT],
    };
}

static word *bucket_of(word *log, int64_t handle) {
    return &log[COMM_BUCKETS + log_mix(0, handle) % COMM_COUNT];
}

/* Returns the word that leads to the handle's entry, or else the 0 at the end of its bucket. */
static word *link_to(word *log, int64_t handle) {
    word *link = bucket_of(log, handle);
    while (*link && log[*link + COMM_HANDLE] != handle + 1)
        link = &log[*link + COMM_NEXT];
    return link;
}

int64_t log_find_comm(word *log, int64_t handle) {
    int64_t first = *bucket_of(log, handle);
    if (!first || log[first + COMM_HANDLE] == handle + 1)
        return first;
    HOLD(log);
    return *link_to(log, handle);
}

/* A message that has no record cannot tell that its channel has gone to another communicator. */
static bool can_be_reused(word *log, int64_t comm) {
    return log[comm + COMM_FREED] && !(log[comm + COMM_CHANNELS] && log[AT_UNTRACKED]);
}

static void drop_channels(word *log, int64_t comm) {
    put(&log[comm + COMM_INEXACT], true);
    for (int64_t channel; (channel = log[comm + COMM_CHANNELS]);) {
        put(&log[comm + COMM_CHANNELS], log[channel + CHANNEL_NEXT]);
        put(&log[channel + CHANNEL_COMM], 0);
        put(&log[channel + CHANNEL_NEXT], log[UNUSED_CHANNEL]);
        put(&log[UNUSED_CHANNEL], channel);
    }
}

static int64_t take_comm(word *log) {
    for (int tries = 0; tries < COMM_COUNT; tries++) {
        int64_t turn = log[NEXT_COMM], comm = COMMS + turn % COMM_COUNT * COMM_WORDS;
        put(&log[NEXT_COMM], turn + 1);
        if (turn < COMM_COUNT) {
            put(&log[AT_COMMS_USED], turn + 1);
            return comm;
        }
        if (can_be_reused(log, comm)) {
            drop_channels(log, comm);
            return comm;
        }
    }
    return SPARE;
}

int64_t log_add_comm(word *log, int64_t key, const struct communicator *comm) {
    HOLD(log);
    word *link = link_to(log, comm->handle);
    if (*link)
        return *link;
    int64_t at = take_comm(log);
    if (at == SPARE)
        return SPARE;
    put(&log[at + COMM_KEY], key);
    put(&log[at + COMM_NAME], comm->name);
    put(&log[at + COMM_MEMBERS], comm->members);
    put(&log[at + COMM_GROUP], comm->group);
    put(&log[at + COMM_SEQ], 0);
    put(&log[at + COMM_TIMEOUT], 0);
    put(&log[at + COMM_ADRIFT], !comm->exact);
    put(&log[at + COMM_INEXACT], !comm->exact);
    put(&log[at + COMM_UNSTAMPED], false);
    put(&log[at + COMM_NEXT], 0);
    put(&log[at + COMM_FREED], false);
    put(&log[at + COMM_HANDLE], comm->handle + 1);
    if (comm->handle != -1)
        put(link, at);
    return at;
}

static void release(word *log, int64_t comm) {
    if (log[comm + COMM_HANDLE])
        put(link_to(log, log[comm + COMM_HANDLE] - 1), log[comm + COMM_NEXT]);
    put(&log[comm + COMM_HANDLE], 0);
    put(&log[comm + COMM_FREED], true);
}

void log_free_comm(word *log, int64_t comm, int64_t key) {
    HOLD(log);
    if (comm != SPARE && log[comm + COMM_KEY] == key)
        release(log, comm);
}

void log_retire(word *log, int64_t handle) {
    if (!*bucket_of(log, handle))
        return;
    HOLD(log);
    int64_t comm = *link_to(log, handle);
    if (comm)
        release(log, comm);
}

static int64_t take_channel(word *log) {
    int64_t used = log[AT_CHANNELS_USED];
    if (used < CHANNEL_COUNT) {
        put(&log[AT_CHANNELS_USED], used + 1);
        return CHANNELS + used * CHANNEL_WORDS;
    }
    bool are_all_taken = !log[UNUSED_CHANNEL];
    for (int64_t comm = COMMS; are_all_taken && comm < CHANNELS; comm += COMM_WORDS) {
        if (log[comm + COMM_CHANNELS] && can_be_reused(log, comm))
            drop_channels(log, comm);
    }
    int64_t channel = log[UNUSED_CHANNEL];
    if (!channel)
        return SPARE;
    put(&log[UNUSED_CHANNEL], log[channel + CHANNEL_NEXT]);
    return channel;
}

static bool is_channel(word *log, int64_t at, int64_t key, int64_t peer, int64_t tag) {
    return log[at + CHANNEL_COMM] == key && log[at + CHANNEL_PEER] == peer &&
           log[at + CHANNEL_TAG] == tag;
}

static int64_t find_or_add_channel(word *log, int64_t comm, int64_t key, int64_t peer,
                                   int64_t tag) {
    HOLD(log);
    if (comm == SPARE || log[comm + COMM_KEY] != key)
        return SPARE;
    for (int64_t at = log[comm + COMM_CHANNELS]; at; at = log[at + CHANNEL_NEXT]) {
        if (is_channel(log, at, key, peer, tag))
            return at;
    }
    int64_t at = take_channel(log);
    if (at == SPARE) {
        put(&log[comm + COMM_INEXACT], true);
        return SPARE;
    }
    put(&log[at + CHANNEL_PEER], peer);
    put(&log[at + CHANNEL_TAG], tag);
    put(&log[at + CHANNEL_SENT], 0);
    put(&log[at + CHANNEL_RECEIVED], 0);
    put(&log[at + CHANNEL_HELD], 0);
    put(&log[at + CHANNEL_COMM], key);
    put(&log[at + CHANNEL_NEXT], log[comm + COMM_CHANNELS]);
    put(&log[comm + COMM_CHANNELS], at);
    return at;
}

int64_t log_channel(word *log, int64_t comm, int64_t key, int64_t peer, int64_t tag) {
    static word hints[HINTS];
    tag = tag >= 0 ? tag % TAG_CLASSES : ANY;
    word *hint = &hints[(uint64_t)(comm + peer * TAG_CLASSES + tag) % HINTS];
    int64_t channel = *hint;
    if (channel < CHANNELS || !is_channel(log, channel, key, peer, tag))
        put(hint, channel = find_or_add_channel(log, comm, key, peer, tag));
    return channel;
}

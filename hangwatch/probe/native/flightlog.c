/* The writer that flightlog.h declares. */
#include "flightlog.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { LONGEST_TEXT = 1024, FEW_TRIES = 2 * RESERVED_EVERY, HINTS = 16384, WAYS = 16 };

int64_t log_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* Adds to a count of what is used and returns what it was, or -1 if that would pass `most`. */
static int64_t take(word *used, int64_t wanted, int64_t most) {
    int64_t before = *used;
    while (before >= 0 && before <= most - wanted) {
        if (atomic_compare_exchange_weak(used, &before, before + wanted))
            return before;
    }
    return -1;
}

static int64_t append(word *log, const char *text, uint32_t size, int64_t room) {
    int64_t head = sizeof size, used = take(&log[AT_STRINGS_USED], head + size, room - head);
    if (used < 0)
        return 0;
    char *entry = (char *)log + STRINGS_BYTES + head + used;
    memcpy(entry + head, text, size);
    memcpy(entry, &size, head);
    return head + used;
}

static bool is_string(word *log, int64_t id, const char *text, uint32_t size) {
    const char *entry = (char *)log + STRINGS_BYTES + id;
    return id + sizeof size + size <= STRINGS_SIZE && !memcmp(entry, &size, sizeof size) &&
           !memcmp(entry + sizeof size, text, size);
}

int64_t log_string(word *log, const char *text, size_t length, int64_t room) {
    static _Atomic int32_t hints[HINTS + WAYS];
    uint32_t size = length < STRINGS_SIZE ? length : STRINGS_SIZE, hash = 2166136261U;
    for (uint32_t at = 0; at < size; at++)
        hash = (hash ^ (unsigned char)text[at]) * 16777619U; /* FNV-1a */
    _Atomic int32_t *first = &hints[hash % HINTS], *hint = first;
    for (; hint < first + WAYS && *hint; hint++) {
        int32_t id = *hint;
        if (is_string(log, id, text, size))
            return id;
    }
    int64_t id = append(log, text, size, room);
    if (id)
        *hint = (int32_t)id;
    return id;
}

static int64_t printed(word *log, const char *text, int length, int64_t room) {
    if (length < 0)
        return 0;
    return log_string(log, text, length < LONGEST_TEXT ? length : LONGEST_TEXT - 1, room);
}

int64_t log_call(word *log, const char *name, const char *kind, const char *mode, bool must_match) {
    char text[LONGEST_TEXT];
    int length =
        snprintf(text, sizeof text, "%s%c%s%c%s%c%d", name, 0, kind, 0, mode, 0, must_match);
    return printed(log, text, length, STRINGS_SIZE);
}

int64_t log_site(word *log, const char *file, int line, const char *function) {
    int64_t used = take(&log[AT_SITES_USED], 1, SITE_COUNT - 1);
    if (used < 0)
        return SITES;
    char text[LONGEST_TEXT];
    int length = snprintf(text, sizeof text, "%s%c%d%c%s", file, 0, line, 0, function);
    int64_t site = SITES + (used + 1) * SITE_WORDS;
    put(&log[site], printed(log, text, length, ROOM_FOR_TEXT));
    return site;
}

/* Returns the next record of the ring that is not unfinished, with a new index in it, or NULL. */
static word *claim(word *log, bool is_async, int64_t *index) {
    uint64_t cursor = log[AT_CURSOR];
    /* A full ring is not searched again for each of thousands of further requests. */
    int tries = is_async && log[AT_UNTRACKED] > 0 ? FEW_TRIES : RECORD_COUNT;
    word *found = NULL;
    while (tries-- && !found) {
        uint64_t slot = cursor++ % RECORD_COUNT;
        word *record = &log[RING + slot * RECORD_WORDS];
        int64_t old = record[INDEX];
        if ((is_async && slot % RESERVED_EVERY == 0) || record[CHECK] != old ||
            (old && !record[END]))
            continue;
        if (!*index)
            *index = atomic_fetch_add(&log[AT_INDEX], 1) + 1;
        if (atomic_compare_exchange_strong(&record[INDEX], &old, *index))
            found = record;
    }
    put(&log[AT_CURSOR], (int64_t)(cursor % RECORD_COUNT));
    return found;
}

int64_t log_begin(word *log, const struct operation *operation, bool is_async) {
    int64_t index = 0;
    word *record = claim(log, is_async, &index);
    if (!record) {
        log[AT_UNTRACKED]++;
        return NO_RECORD;
    }
    put(&record[CALL], operation->call);
    put(&record[SITE], operation->site);
    put(&record[COMM], operation->comm);
    put(&record[SEQ], operation->seq);
    put(&record[PEER], operation->peer);
    put(&record[TAG], operation->tag);
    put(&record[NBYTES], operation->nbytes);
    put(&record[DTYPE], operation->dtype);
    put(&record[THREAD], (int64_t)pthread_self());
    put(&record[PHASE], log[AT_PHASE]);
    put(&record[BEGIN], log_now());
    put(&record[END], 0);
    put(&record[AWAITED_BY], 0);
    put(&record[LABEL_BYTES], 0);
    put(&record[CHECK], index);
    return record - log;
}

void log_end(word *log, int64_t record, bool succeeded) {
    if (record == NO_RECORD)
        log[AT_UNTRACKED]--;
    else
        put(&log[record + END], succeeded ? log_now() : -log_now());
}

void log_finish(word *log, int64_t record, int64_t counter, bool succeeded) {
    /* A message may outlast its communicator, whose channels then go to others. */
    word *owner = &log[counter ? counter - CHANNEL_RECEIVED + CHANNEL_COMM : 0];
    if (counter && succeeded && (record == NO_RECORD || *owner == log[record + COMM]))
        log[counter]++;
    log_end(log, record, succeeded);
}

void log_awaits(word *log, int64_t wait, int64_t record) {
    if (wait != NO_RECORD && record != NO_RECORD)
        put(&log[record + AWAITED_BY], log[wait + INDEX]);
}

/* Takes strings, entries and counts beside Python, as a thread of the MPI shim does. */
#include "../../../hangwatch/probe/native/flightlog.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

void rival(word *log, int64_t shared, int turns) {
    for (int turn = 1; turn <= turns; turn++) {
        char text[32];
        int length = snprintf(text, sizeof text, "theirs %d", turn);
        int64_t name = log_string(log, text, length, ROOM_FOR_TEXT);
        for (int round = 0; round < 100; round++) {
            struct communicator comm = {.origin = 7, .name = name, .handle = 2, .exact = true};
            int64_t key = log_key(log, &comm, 0), at = log_add_comm(log, key, &comm);
            int64_t channel = log_channel(log, at, key, 1, 0);
            log[shared + CHANNEL_SENT]++;
            assert(log[at + COMM_KEY] == key && log[channel + CHANNEL_COMM] == key);
            log_free_comm(log, at, key);
        }
        assert(!memcmp((char *)log + STRINGS_BYTES + name + sizeof(uint32_t), text, length));
    }
}

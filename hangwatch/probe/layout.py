"""Where things are in a flight log. The probe writes the file and the agent reads it.

Positions count 64-bit words unless their name says bytes. Times are CLOCK_MONOTONIC nanoseconds.
The probe and the agent always come from one installation, so the layout may change freely.
"""

MAGIC = 0x68616E6777617401

# The header.
AT_MAGIC = 0
AT_FLAGS = 1
AT_PID = 2
AT_RANK = 3
AT_SIZE = 4
AT_MAIN_THREAD = 5
AT_STARTED = 6  # the process's start time in /proc, which tells it from a later one with its pid
AT_MOVED = 7  # the last progress that was not an operation
AT_POLLED = 8  # the last test that found a request or message not ready
AT_UNTRACKED = 9  # unfinished operations for which the ring had no room
AT_PHASE = 10  # an index into the phase table
AT_PHASE_SINCE = 11
AT_MODULE = 12  # a string
AT_SECTION_TIMEOUT = 13
AT_STEPS = 14
AT_SAMPLES = 15
AT_EXITED = 16
AT_COMMS_USED = 17
AT_CHANNELS_USED = 18
AT_SITES_USED = 19
AT_NOTES_CHANGED = 20
AT_COLLECTING = 21  # the time in the garbage collector; while it runs, less the time now
AT_UNRECORDED = 22  # collectives that were only counted, since C++ began them
HEADER_WORDS = 32

JOINED = 1  # a communication library has been initialised
BLIND = 2  # the probe or one of its adapters has turned itself off
DUMPS_ON_SIGNAL = 4

# Threads: Python's ident, the kernel's id, and a role.
THREADS = HEADER_WORDS
THREAD_WORDS = 3
THREAD_COUNT = 256
USER_THREAD = 1  # runs code that may communicate
SERVICE_THREAD = 2  # a library's own, busy even when the rank is stuck

# Phases: a name, and the time spent in it. Number 0 is "no phase".
PHASES = THREADS + THREAD_WORDS * THREAD_COUNT
PHASE_WORDS = 2
PHASE_COUNT = 64

# Call sites: a string of file, line and function, and how many collectives were called there.
SITES = PHASES + PHASE_WORDS * PHASE_COUNT
SITE_WORDS = 2
SITE_COUNT = 4096

# Communicators. A freed one keeps its entry until the table is full.
COMMS = SITES + SITE_WORDS * SITE_COUNT
COMM_KEY, COMM_NAME, COMM_MEMBERS, COMM_SEQ, COMM_INEXACT = range(5)
COMM_WORDS = 5
COMM_COUNT = 1024

# Message counts for each communicator, peer and class of tags.
CHANNELS = COMMS + COMM_WORDS * COMM_COUNT
CHANNEL_COMM, CHANNEL_PEER, CHANNEL_TAG, CHANNEL_SENT, CHANNEL_RECEIVED = range(5)
CHANNEL_WORDS = 5
CHANNEL_COUNT = 4096
TAG_CLASSES = 251  # a prime, so that tags which step by 10 or 256 stay apart

# The ring of operations. An unfinished one is never overwritten, so the order is that of INDEX.
RING = CHANNELS + CHANNEL_WORDS * CHANNEL_COUNT
(
    INDEX,
    CALL,  # a string of name, kind, mode and whether sizes must match
    SITE,
    COMM,
    SEQ,
    PEER,
    TAG,
    NBYTES,
    DTYPE,
    THREAD,
    PHASE,
    BEGIN,
    END,  # 0 while unfinished; negative if the call raised
    AWAITED_BY,
    LABEL_BYTES,
    CHECK,  # INDEX again: a record in which they differ is torn
) = range(16)
RECORD_WORDS = 16
RECORD_COUNT = 1024

# Each record's label and shape. They are not interned, since programs make up new names for ever.
LABELS_BYTES = 8 * (RING + RECORD_WORDS * RECORD_COUNT)
LABEL_SIZE = 192

# Notes: each is a 4-byte length, then fields. A note is overwritten whole.
NOTES_BYTES = LABELS_BYTES + LABEL_SIZE * RECORD_COUNT
NOTE_IDENTITY, NOTE_EXIT, NOTE_FAILURE, NOTE_THREAD_FAILURE, NOTE_WARNINGS, NOTE_FACTS = range(6)
NOTE_SIZE = 16384
NOTE_COUNT = 6

# Interned strings, written like notes. A string's id is its offset here; 0 is the empty string.
STRINGS_BYTES = NOTES_BYTES + NOTE_SIZE * NOTE_COUNT
STRINGS_SIZE = 512 * 1024

FILE_BYTES = STRINGS_BYTES + STRINGS_SIZE
SEPARATOR = "\0"  # between the fields of a note or string
ANY = -1

LOG_SUFFIX = ".log"
FAULT_SUFFIX = ".fault"  # faulthandler's output on a fatal signal
DUMP_SUFFIX = ".dump"  # and on request

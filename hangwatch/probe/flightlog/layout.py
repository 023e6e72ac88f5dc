"""Where things are in a flight log. The probe writes the file and the agent reads it.

Positions count 64-bit words unless their name says bytes. Times are CLOCK_MONOTONIC nanoseconds.
An agent reads only the logs of its own version, so the layout may change freely.
After a change, `python write_headers.py` gives C the same numbers.
"""

MAGIC = 0x68616E6777000200  # "hangw", then a byte for each number of hangwatch's version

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
AT_STEPS = 14  # that this process has made
AT_SAMPLES = 15
AT_EXITED = 16
AT_COMMS_USED = 17
AT_CHANNELS_USED = 18
AT_SITES_USED = 19
AT_NOTES_CHANGED = 20
AT_COLLECTING = 21  # the time in the garbage collector; while it runs, less the time now
AT_UNRECORDED = 22  # collectives that were only counted, since C++ began them
AT_INDEX = 23  # that of the last operation
AT_CURSOR = 24  # the slot of the ring that is tried next
AT_STRINGS_USED = 25  # in bytes
AT_MAIN_TID = 26  # the kernel's id of the main thread, if that is not the process's first
AT_LAUNCHED = 27  # the pid that its launcher started: its own, or that of a script around it
AT_GROUP_TIMEOUT = 28  # the longest that the job has set on a process group, in ms
AT_OWN_SIGNALS = 29  # a bit for each whose handler the user's code has set
AT_LIBRARY_SIGNALS = 30  # and a library's
AT_HANDLED_SIGNAL, AT_HANDLED_TIME = 31, 32  # the last request to end that a handler took
AT_DISMISSED = 33  # when another process of the job set about ending this one; it writes that
AT_TRAINER_STEP = 34  # by the job's own count, if the flag TRAINER_COUNTS is set
AT_RESUMED_AT = 35  # the step of the checkpoint from which the trainer's latest run began
AT_SET_UP = 36  # how many signs of set-up it has given, such as making an optimizer
AT_SERVICE = 37  # one of the four below, or 0 in a process that serves no requests
AT_ANSWERING = 38  # 1 while some thread prepares an answer and sends it
HEADER_WORDS = 56
DISMISSAL_NS = 30_000_000_000  # an end that comes later than this has another reason

JOINED = 1  # a communication library has been initialised
BLIND = 2  # the probe or one of its adapters has turned itself off
DUMPS_ON_SIGNAL = 4
CONNECTED = 8  # to processes of another MPI world
LAUNCHING = 16  # it has handed the job to a cluster, and is no rank itself
KNOWN = 32  # it has begun to import a framework that the probe follows
THREADED = 64  # it has no Python, and any of its threads may call MPI
PARTIAL = 128  # some of its MPI calls are known to go unseen, so no count proves anything
TRAINER_COUNTS = 256  # the job has a count of steps of its own, which outlasts a process
CALLED_BACK = 512  # a runtime's native threads have been given a function of the job's to call

# A worker awaits its next order or works on one. What takes requests is free or holds some.
AWAITING, WORKING, FREE, HOLDING = 1, 2, 3, 4

# Threads: Python's ident, the kernel's id, and a role.
THREADS = HEADER_WORDS
THREAD_WORDS = 3
THREAD_COUNT = 256
OTHER_THREAD = 0  # nothing is known of it but that it is no service
USER_THREAD = 1  # runs code that may communicate
SERVICE_THREAD = 2  # a library's own, busy even when the rank is stuck

# Phases: a name, and the time spent in it. Number 0 is "no phase".
PHASES = THREADS + THREAD_WORDS * THREAD_COUNT
PHASE_WORDS = 2
PHASE_COUNT = 64

# Call sites: a string of file, line and function, and how many collectives were called there.
SITES = PHASES + PHASE_WORDS * PHASE_COUNT
SITE_WORDS = 2
SITE_COUNT = 16384

# Communicators. A freed one keeps its entry until the table comes round to it again.
COMMS = SITES + SITE_WORDS * SITE_COUNT
COMM_KEY, COMM_NAME, COMM_MEMBERS, COMM_SEQ, COMM_INEXACT, COMM_TIMEOUT = range(6)  # that in ms
COMM_HANDLE = 6  # MPI's for Fortran, plus 1; 0 once it is freed, or if it is not MPI's
COMM_GROUP = 7  # a digest of its members
COMM_ADRIFT = 8  # members may disagree on its key or its seq, and so on its children's keys
COMM_FREED = 9
COMM_UNSTAMPED = 10  # it is yet to be tied to MPI's communicator: see native/stamps.h
COMM_NEXT = 11  # the next entry whose handle is in the same bucket
COMM_CHANNELS = 12  # the first of its channels
COMM_WORDS = 13
COMM_COUNT = 1024
SPARE = HEADER_WORDS - COMM_WORDS  # counts go here when this table or the next is full

# Message counts for each communicator, peer and class of tags.
CHANNELS = COMMS + COMM_WORDS * COMM_COUNT
CHANNEL_COMM, CHANNEL_PEER, CHANNEL_TAG, CHANNEL_SENT, CHANNEL_RECEIVED = range(5)
CHANNEL_HELD = 5  # see Channel in model/operation.py
CHANNEL_NEXT = 6  # of the same communicator, or of those that are unused
CHANNEL_WORDS = 7
CHANNEL_COUNT = 4096
TAG_CLASSES = 251  # a prime, so that tags which step by 10 or 256 stay apart
POSTED, COMPLETED, SHARED_LOCK, EXCLUSIVE_LOCK = range(4)  # the tags of a window's channels

# What the writers in C share about those two tables. No reader needs it.
TABLES_LOCK = CHANNELS + CHANNEL_WORDS * CHANNEL_COUNT
NEXT_COMM, UNUSED_CHANNEL, FAMILIES_USED, COMM_BUCKETS = range(TABLES_LOCK + 1, TABLES_LOCK + 5)
FAMILIES = COMM_BUCKETS + COMM_COUNT  # each is a digest, and how many communicators have had it
FAMILY_WORDS = 2
FAMILY_COUNT = 4096

# The ring of operations. An unfinished one is never overwritten, so the order is that of INDEX.
RING = FAMILIES + FAMILY_WORDS * FAMILY_COUNT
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
RESERVED_EVERY = 8  # so blocking calls find a record, however many requests are outstanding

# Each record's label and shape. They are not interned, since programs make up new names for ever.
LABELS_BYTES = 8 * (RING + RECORD_WORDS * RECORD_COUNT)
LABEL_SIZE = 192

# Notes: each is a 4-byte length, then fields. A note is overwritten whole.
NOTES_BYTES = LABELS_BYTES + LABEL_SIZE * RECORD_COUNT
NOTE_IDENTITY, NOTE_EXIT, NOTE_FAILURE, NOTE_THREAD_FAILURE, NOTE_WARNINGS, NOTE_FACTS = range(6)
NOTE_NCCL_WARNING = 6
NOTE_RENDEZVOUS, NOTE_LOST_WORKER, NOTE_DROPPED_ITEM = 7, 8, 9
NOTE_HANDLING, NOTE_CATCHES, NOTE_SIGNAL_HANDLERS = 10, 11, 12
NOTE_UNUSED_PARAMETERS = 13
NOTE_FAILED_TASK = 14
NOTE_VARIABLES = 15
NOTE_SIZE = 16384
NOTE_COUNT = 16
ROUTINE = 20  # an exception that comes so often in one place is no longer noted

# Interned strings, written like notes. A string's id is its offset here; 0 is the empty string.
STRINGS_BYTES = NOTES_BYTES + NOTE_SIZE * NOTE_COUNT
STRINGS_SIZE = 1024 * 1024
# A program can make up strings for ever, so the table closes first to those that matter least.
ROOM_FOR_NAMES = STRINGS_SIZE // 2  # of communicators
ROOM_FOR_TEXT = STRINGS_SIZE // 8 * 7  # the rest is for the names of functions

FILE_BYTES = STRINGS_BYTES + STRINGS_SIZE
SEPARATOR = "\0"  # between the fields of a note or string
ANY = -1
# Stand for the name of a collective that was only counted, which may thus match any other.
UNNAMED, CONNECTING = "collective", "NCCL's connection set-up"
UNCONFIRMED = "unconfirmed"  # as a call's mode: it was queued, and nothing will report its end

LOG_SUFFIX = ".log"
FAULT_SUFFIX = ".fault"  # faulthandler's output on a fatal signal
DUMP_SUFFIX = ".dump"  # and on request
VARIABLES_SUFFIX = ".variables"  # as NOTE_VARIABLES, from the rank's workers
GROUPS_SUFFIX = ".groups"  # after a pid: its Python's version, and where its side groups are
RECORDER_SUFFIX = ".fr"  # the dump of PyTorch's flight recorder, while the rank stands still

/* How the shim gets into a rank, and how it learns that a library has been loaded. */
#include "objects.h"
#include "shim.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ANCESTOR "HANGWATCH_ANCESTOR"

enum { LONGEST_TEXT = 1024 };

static char ignored[LONGEST_TEXT];
static char ancestor_variable[sizeof ANCESTOR + LONGEST_TEXT], as_ancestor[LONGEST_TEXT];

bool is_ignored(const char *library) {
    if (strstr(library, "/mca_")) /* a component of Open MPI */
        return true;
    char words[sizeof ignored], *rest = memcpy(words, ignored, sizeof words);
    for (const char *each; (each = strtok_r(rest, " ", &rest));) {
        if (strstr(library, each))
            return true;
    }
    return false;
}

/* The probe calls this. Calls from a library with one of these words in its path are not ours.
 * An MPI that is there already may have been called, and half of the calls give wrong counts. */
EXPORTED bool hangwatch_follow(const char *log, const char *words) {
    has_python = true;
    (void)snprintf(ignored, sizeof ignored, "%s", words);
    prepare_dispatch();
    return !is_mpi_loaded() && open_log(log);
}

/* setenv would free memory that the program's other threads may be reading. */
void claim_descendants(void) {
    memcpy(ancestor_variable + sizeof ANCESTOR, as_ancestor, sizeof as_ancestor);
}

static void prepare_claim(const char *claim) {
    const char *inherited = getenv(ANCESTOR);
    (void)snprintf(as_ancestor, sizeof as_ancestor, "%s", claim ? claim : "");
    (void)snprintf(ancestor_variable, sizeof ancestor_variable, ANCESTOR "=%s",
                   inherited ? inherited : "");
    putenv(ancestor_variable);
}

/* launch/native.py has put the shim after the job's own entries. */
static void leave_preload(void) {
    struct object own;
    char *list = getenv("LD_PRELOAD");
    char *entry = list && find_object(&ignored, &own) ? strstr(list, own.path) : NULL;
    if (!entry)
        return;
    const char *rest = entry + strlen(own.path);
    if (entry > list)
        entry--;
    else if (*rest)
        rest++;
    else
        unsetenv("LD_PRELOAD");
    /* In place and with no remains, since /proc/self/environ shows the same bytes. */
    size_t kept = strlen(rest);
    memmove(entry, rest, kept);
    memset(entry + kept, 0, rest - entry);
}

/* Takes a preloaded shim out of the environment, unless this is a `numactl` before the program. */
static void start_preloaded(void) {
    static bool has_started;
    if (has_started || !environ) /* the C library sets that in its own constructor */
        return;
    has_started = true;
    const char *log = getenv("HANGWATCH_NATIVE_LOG"), *program = getenv("HANGWATCH_NATIVE_PROGRAM");
    if (!log || (program && strcmp(program, program_invocation_name) != 0))
        return;
    open_log(log);
    leave_preload();
    prepare_claim(getenv("HANGWATCH_NATIVE_ANCESTOR"));
    unsetenv("HANGWATCH_NATIVE_LOG");
    unsetenv("HANGWATCH_NATIVE_PROGRAM");
    unsetenv("HANGWATCH_NATIVE_ANCESTOR");
}

__attribute__((constructor)) static void on_load(void) {
    int error = errno;
    start_preloaded();
    if (flight)
        rebind_imports();
    errno = error;
}

/* The start-up code that compilers put in every library calls this if it exists, for gprof: after
 * the loader has bound the library, and before its constructors. Standing in for dlopen instead
 * would miss those, and would have it search our RUNPATH and not its caller's. */
EXPORTED void __gmon_start__(void) { on_load(); }

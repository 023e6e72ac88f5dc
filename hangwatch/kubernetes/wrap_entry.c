/* Puts `hangwatch run` before a container's command where the manifest does not hold the command:
 * it is the image's entry point, or a TrainJob will give it.
 *
 * A variable is then the only way in, and one in a manifest replaces the image's own. Images set
 * PYTHONPATH, LD_PRELOAD and BASH_ENV, but not LD_AUDIT, so glibc loads this as an audit library.
 */
#include <stddef.h>
#include <string.h>
#include <unistd.h>
#include <wordexp.h>

#define WRAPPER "HANGWATCH_WRAPPER="

static int starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

/* glibc calls this before the program and its libraries have run, with the arguments of main. */
__attribute__((constructor)) static void wrap(int argc, char **argv, char **environment) {
    if (getpid() != 1) { /* probes and `kubectl exec` have the container's variables too */
        return;
    }
    size_t count = 0;
    while (environment[count]) {
        count++;
    }
    char *kept[count + 1];
    char *wrapper = NULL;
    size_t used = 0;
    for (size_t at = 0; at < count; at++) {
        if (starts_with(environment[at], WRAPPER)) {
            wrapper = environment[at] + strlen(WRAPPER);
        } else if (!starts_with(environment[at], "LD_AUDIT=")) {
            kept[used++] = environment[at];
        }
    }
    kept[used] = NULL;
    /* It reads `exec WORD... "$@"`. A shell that ran it would drop some of the job's variables. */
    char *arguments = wrapper ? strrchr(wrapper, ' ') : NULL;
    if (!arguments) {
        return;
    }
    wordexp_t prefix;
    *arguments = 0;
    int error = wordexp(wrapper, &prefix, WRDE_NOCMD);
    *arguments = ' ';
    if (error || prefix.we_wordc < 2) {
        return;
    }
    size_t length = prefix.we_wordc - 1;
    char *words[length + argc + 1];
    memcpy((void *)words, (void *)(prefix.we_wordv + 1), length * sizeof *words);
    memcpy((void *)(words + length), (void *)argv, (argc + 1) * sizeof *words);
    execve(words[0], words, kept); /* with no shell it returns, and the job runs unwatched */
}

/* The answer 0 has glibc unload the library, and say nothing. */
unsigned la_version(unsigned newest) {
    (void)newest;
    return 0;
}

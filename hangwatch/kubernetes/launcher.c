/* Runs the script bin/launcher, or the bare job in an image that has no shell for it.
 *
 * It is linked statically, so it needs nothing of the image. It takes the script's name, and the
 * script gets the suffix .sh.
 */
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Running its arguments is all that it is for, with no rights but its caller's.
 * NOLINTBEGIN(clang-analyzer-optin.taint.GenericTaint) */
int main(int argc, char **argv) {
    char script[PATH_MAX];
    (void)snprintf(script, sizeof script, "%s.sh", argv[0]);
    execv(script, argv);
    (void)fputs("hangwatch: the image has no /bin/sh, so the job runs unwatched\n", stderr);
    for (int at = 1; at + 1 < argc; at++) {
        if (strcmp(argv[at], "--") == 0) {
            execvp(argv[at + 1], argv + at + 1);
            perror(argv[at + 1]);
            break;
        }
    }
    return 127;
}
/* NOLINTEND(clang-analyzer-optin.taint.GenericTaint) */

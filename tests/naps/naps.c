/* Turns a yield into a short sleep, in the processes that preload this. */
#include <sched.h>
#include <time.h>

int sched_yield(void) {
    const struct timespec nap = {.tv_nsec = 3000000};
    nanosleep(&nap, NULL);
    return 0;
}

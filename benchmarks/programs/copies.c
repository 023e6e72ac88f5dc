/* Does as copies.py. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    long turns = strtol(argv[1], NULL, 10);
    while (getchar() != EOF) {
        double began = now();
        for (long turn = 0; turn < turns; turn++) {
            MPI_Comm copy;
            MPI_Comm_dup(MPI_COMM_WORLD, &copy);
            MPI_Barrier(copy);
            MPI_Comm_free(&copy);
        }
        printf("[%d, %f]\n", getpid(), (now() - began) / (double)turns);
        (void)fflush(stdout);
    }
    return MPI_Finalize();
}

/* A library that sums VALUE over the ranks, as does a thread that its constructor waits for. */
#include <mpi.h>
#include <pthread.h>

#ifndef VALUE
#define VALUE 1
#endif

int sum(void) {
    int value = VALUE;
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    return value;
}

#ifdef ON_LOAD
static void *set_up(void *unused) {
    sum();
    return unused;
}

__attribute__((constructor)) static void start(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, set_up, NULL);
    pthread_join(thread, NULL);
}
#endif

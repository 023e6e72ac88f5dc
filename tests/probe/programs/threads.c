/* Threads that make and free communicators and requests, while others use theirs. */
#include <mpi.h>
#include <pthread.h>

enum { THREADS = 3, TURNS = 500 };

static void exchange(MPI_Comm comm, int tag) {
    int sent = 0, received;
    MPI_Request requests[2];
    MPI_Irecv(&received, 1, MPI_INT, 0, tag, comm, &requests[0]);
    MPI_Issend(&sent, 1, MPI_INT, 0, tag, comm, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void *work(void *parent) {
    for (int turn = 0; turn < TURNS; turn++) {
        MPI_Comm comm;
        if (turn % 2)
            MPI_Comm_dup(*(MPI_Comm *)parent, &comm);
        else
            MPI_Comm_split(*(MPI_Comm *)parent, 0, 0, &comm);
        exchange(comm, turn);
        exchange(MPI_COMM_WORLD, turn % 7);
        turn % 3 ? MPI_Comm_free(&comm) : PMPI_Comm_free(&comm);
    }
    return NULL;
}

static void in_threads(void *(*function)(void *), MPI_Comm *comms) {
    pthread_t threads[THREADS];
    for (int at = 0; at < THREADS; at++)
        pthread_create(&threads[at], NULL, function, &comms[at]);
    for (int at = 0; at < THREADS; at++)
        pthread_join(threads[at], NULL);
}

void run_threads(void) {
    MPI_Comm parents[THREADS];
    for (int at = 0; at < THREADS; at++)
        MPI_Comm_dup(MPI_COMM_SELF, &parents[at]);
    in_threads(work, parents);
}

static pthread_barrier_t start;

static void *exchange_once(void *comm) {
    pthread_barrier_wait(&start);
    exchange(*(MPI_Comm *)comm, 0);
    return NULL;
}

/* All threads meet a communicator at once, whose entry another has had before. */
void meet_together(int handle) {
    MPI_Comm comms[THREADS];
    for (int at = 0; at < THREADS; at++)
        comms[at] = MPI_Comm_f2c(handle);
    pthread_barrier_init(&start, NULL, THREADS);
    in_threads(exchange_once, comms);
    pthread_barrier_destroy(&start);
}

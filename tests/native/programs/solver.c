/* Makes every kind of call that the shim follows. As a program, its argument is a trouble. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MANY = 40 };
static MPI_Comm own, half;
static int rank, size;

void open_solver(void) {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_dup(MPI_COMM_WORLD, &own);
    MPI_Comm_split(own, rank % 2, -rank, &half);
}

int sum_over(int handle, int value) {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, MPI_Comm_f2c(handle));
    return value;
}

int residual(void) {
    int one = 1, sum;
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, own);
    return sum;
}

int exchange(void) {
    int next = (rank + 1) % size, before = (rank + size - 1) % size, got[MANY], sum, flag = 0;
    MPI_Request requests[2 * MANY];
    MPI_Status statuses[2 * MANY];
    for (int at = 0; at < MANY; at++) {
        MPI_Irecv(&got[at], 1, MPI_INT, before, at, own, &requests[at]);
        MPI_Isend(&rank, 1, MPI_INT, next, at, own, &requests[MANY + at]);
    }
    MPI_Waitany(2 * MANY, requests, &sum, statuses);
    MPI_Waitall(2 * MANY, requests, statuses);
    MPI_Sendrecv(&rank, 1, MPI_INT, next, 0, got, 1, MPI_INT, MPI_ANY_SOURCE, 0, own, statuses);
    MPI_Send(&rank, 1, MPI_INT, MPI_PROC_NULL, 0, own);
    MPI_Iallreduce(got, &sum, 1, MPI_INT, MPI_SUM, half, requests);
    while (!flag)
        MPI_Test(requests, &flag, statuses);
    MPI_Bcast(&sum, 1, MPI_INT, 0, half);
    MPI_Comm brief;
    MPI_Comm_dup(half, &brief);
    MPI_Gather(&rank, 1, MPI_INT, got, 1, MPI_INT, 0, brief);
    MPI_Comm_free(&brief);
    return sum;
}

static void save(void) {
    MPI_File file;
    MPI_File_open(own, "saved", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_File_write_at_all(file, rank * (MPI_Offset)4, &rank, 1, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
}

static void *send_late(void *unused) {
    sleep(7); /* longer than the tests' limit for an idle rank */
    MPI_Send(&rank, 1, MPI_INT, (rank + 1) % size, 99, own);
    return unused;
}

static void *poll_for_ever(void *unused) {
    for (;;) {
        residual();
        usleep(10000);
    }
    return unused;
}

void start_background(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, poll_for_ever, NULL);
}

static void meet(const char *trouble, int step) {
    int got[2] = {0};
    pthread_t thread;
    if (step != 5)
        return;
    if (!strcmp(trouble, "barrier") && rank == 1)
        MPI_Barrier(own);
    if (!strcmp(trouble, "sizes"))
        MPI_Allreduce(MPI_IN_PLACE, got, rank == 1 ? 2 : 1, MPI_INT, MPI_SUM, own);
    if (!strcmp(trouble, "blocked") && rank == 1)
        pause();
    if (!strcmp(trouble, "abort") && rank == 1)
        MPI_Abort(MPI_COMM_WORLD, 7);
    if (!strcmp(trouble, "threads"))
        pthread_create(&thread, NULL, send_late, NULL);
    if (!strcmp(trouble, "cycle") || !strcmp(trouble, "threads"))
        MPI_Recv(got, 1, MPI_INT, (rank + size - 1) % size, 99, own, MPI_STATUS_IGNORE);
    if (!strcmp(trouble, "threads"))
        pthread_join(thread, NULL);
}

int main(int count, char **words) {
    int level = strcmp(words[1], "threads") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, sum = 0;
    MPI_Init_thread(&count, &words, level, &level);
    open_solver();
    for (int step = 0; step < 10; step++) {
        usleep(100000);
        sum += exchange();
        meet(words[1], step);
        sum += residual();
    }
    save();
    printf("result %d %d\n", rank, sum);
    return MPI_Finalize();
}

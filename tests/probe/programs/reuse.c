/* Two ranks whose handles MPI gives out again. Each message's tag says which way that came about.
 * It is a program, and a library for Python. */
#include <assert.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { AFTER_DISCONNECT = 1, UNSEEN, CHILD_OF_UNSEEN, UNUSED_IDUP, TOOK_THE_HANDLE };
static int rank, value;

static MPI_Comm reversed(void) {
    MPI_Comm comm;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &comm);
    MPI_Barrier(comm);
    return comm;
}

static MPI_Comm copied_later(MPI_Comm parent) {
    MPI_Comm comm;
    MPI_Request request;
    MPI_Comm_idup(parent, &comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE); /* NOLINT(*MPI-Checker) */
    return comm;
}

static void talk(MPI_Comm comm, int tag) {
    if (rank)
        MPI_Send(&value, 1, MPI_INT, 0, tag, comm);
    else
        MPI_Recv(&value, 1, MPI_INT, 1, tag, comm, MPI_STATUS_IGNORE);
}

/* Frees a communicator and gives its handle to one of these members, where no wrapper sees it. */
int replace(int handle, int color) {
    MPI_Comm comm = MPI_Comm_f2c(handle);
    PMPI_Comm_free(&comm);
    PMPI_Comm_split(MPI_COMM_WORLD, color, 0, &comm);
    assert(MPI_Comm_c2f(comm) == handle);
    return handle;
}

static void reuse_communicators(void) {
    MPI_Comm comm = reversed(), child;
    MPI_Comm_disconnect(&comm);
    talk(copied_later(MPI_COMM_WORLD), AFTER_DISCONNECT);
    comm = MPI_Comm_f2c(replace(MPI_Comm_c2f(reversed()), 0));
    talk(comm, UNSEEN);
    MPI_Comm_dup(comm, &child);
    talk(child, CHILD_OF_UNSEEN);
    comm = MPI_Comm_f2c(replace(MPI_Comm_c2f(copied_later(MPI_COMM_WORLD)), rank));
    MPI_Sendrecv_replace(&value, 1, MPI_INT, 0, UNUSED_IDUP, 0, UNUSED_IDUP, comm,
                         MPI_STATUS_IGNORE);
}

static void reuse_file(void) {
    MPI_File file;
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR;
    MPI_File_open(MPI_COMM_WORLD, "shared", mode, MPI_INFO_NULL, &file);
    PMPI_File_close(&file);
    PMPI_File_open(MPI_COMM_SELF, rank ? "second" : "first", mode, MPI_INFO_NULL, &file);
    MPI_File_sync(file);
}

static void *receive_for_ever(void *request) {
    MPI_Irecv(&value, 1, MPI_INT, !rank, TOOK_THE_HANDLE, MPI_COMM_WORLD, request);
    return NULL;
}

static int query(void *state, MPI_Status *status) {
    (void)state;
    status->MPI_ERROR = MPI_SUCCESS;
    return MPI_SUCCESS;
}

static int let_another_thread_receive(void *request) {
    pthread_t thread;
    pthread_create(&thread, NULL, receive_for_ever, request);
    return pthread_join(thread, NULL);
}

/* Waitall frees its first request, and is then held up while another thread takes the handle. */
static void reuse_request(void) {
    static MPI_Request requests[2], next;
    MPI_Irecv(&value, 1, MPI_INT, !rank, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Request first = requests[0];
    MPI_Send(&rank, 1, MPI_INT, !rank, 0, MPI_COMM_WORLD);
    MPI_Grequest_start(query, let_another_thread_receive, NULL, &next, &requests[1]);
    MPI_Grequest_complete(requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE); /* NOLINT(*MPI-Checker) */
    assert(next == first);
}

int main(int argc, char **argv) {
    int level;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (argc > 1) {
        reuse_request();
    } else {
        reuse_communicators();
        reuse_file();
    }
    printf("rank %d is process %d\n", rank, getpid());
    (void)fflush(stdout);
    return pause();
}

// Passes bad handles, and gets over each: by a returned error, or by a handler that throws.
#define OMPI_SKIP_MPICXX
#include <cstdio>
#include <mpi.h>

static int handled;
static void count_error(MPI_Comm *, int *, ...) { handled++; }
static void throw_error(MPI_Comm *, int *, ...) { throw 1; }

static void on_error(MPI_Comm comm, MPI_Comm_errhandler_function *function) {
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(function, &handler);
    MPI_Comm_set_errhandler(comm, handler);
}

int main(int count, char **words) {
    int value = 0, refused = 0;
    MPI_Comm own;
    MPI_Init(&count, &words);
    MPI_Comm_dup(MPI_COMM_WORLD, &own);
    MPI_Comm_set_errhandler(own, MPI_ERRORS_RETURN);
    refused += MPI_Send(&value, 1, MPI_DATATYPE_NULL, 0, 0, own) != MPI_SUCCESS;
    refused += MPI_Send(&value, 1, MPI_Type_f2c(12345), 0, 0, own) != MPI_SUCCESS;
    on_error(MPI_COMM_WORLD, count_error);
    on_error(MPI_COMM_SELF, count_error);
    MPI_Barrier(MPI_Comm_f2c(12345));
#ifdef OPEN_MPI // MPICH would be left holding its lock
    on_error(own, throw_error);
    try {
        MPI_Bcast(&value, 1, MPI_INT, 99, own);
    } catch (int) {
        refused++;
    }
#else
    refused += MPI_Bcast(&value, 1, MPI_INT, 99, own) != MPI_SUCCESS;
#endif
    MPI_Barrier(MPI_COMM_WORLD);
    std::printf("result %d %d\n", refused, handled);
    return MPI_Finalize();
}

/* A library that is replaced while the job runs, and that uses MPI only where there is one. */
extern int MPI_Initialized(int *flag) __attribute__((weak));

#ifndef VERSION
#define VERSION 0
#endif

int version(void) { return VERSION; }

int has_mpi(void) {
    int flag = 0;
    if (MPI_Initialized)
        MPI_Initialized(&flag);
    return flag;
}

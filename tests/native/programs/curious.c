/* A library with no MPI of its own, which asks the loader what it can about the process. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

extern int MPI_Barrier(void *) __attribute__((weak));

static const char *file_of(void *address) {
    Dl_info info;
    return address && dladdr(address, &info) ? info.dli_fname : "none";
}

const char *look_around(void) {
    static char seen[4096];
    const char *error = dlerror();
    int length = snprintf(seen, sizeof seen, "%s ", error ? error : "no error");
    void *by_name = dlsym(RTLD_DEFAULT, "MPI_Barrier");
    (void)snprintf(seen + length, sizeof seen - length, "%s %s %s %d %d", file_of(MPI_Barrier),
                   file_of(by_name), file_of(dlsym(RTLD_NEXT, "mpi_barrier_")),
                   by_name == MPI_Barrier, dlopen("libbeside.so", RTLD_NOW) != NULL);
    return seen;
}

/* Loads the library that its argument names, lazily, and calls it. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

int main(int count, char **words) {
    MPI_Init(&count, &words);
    int (*sum)(void) = dlsym(dlopen(words[1], RTLD_LAZY), "sum");
    printf("result %d\n", sum());
    return MPI_Finalize();
}

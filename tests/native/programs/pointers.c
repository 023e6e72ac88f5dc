/* Takes the address of an MPI function, and looks at it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

static int (*volatile kept)(void *, int, MPI_Datatype, int, MPI_Comm) = MPI_Bcast;

static void print_own_protections(const char *program) {
    char line[1024], mode[8];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (maps && fgets(line, sizeof line, maps)) {
        if (strstr(line, program) && sscanf(line, "%*s %7s", mode) == 1)
            printf(" %s", mode);
    }
    if (maps)
        (void)fclose(maps);
}

int main(int count, char **words) {
    int value = 1;
    MPI_Init(&count, &words);
    kept(&value, 1, MPI_INT, 0, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    printf("result %d %d", kept == MPI_Bcast, dlsym(RTLD_DEFAULT, "MPI_Bcast") == MPI_Bcast);
    print_own_protections(words[0]);
    printf("\n");
    return MPI_Finalize();
}

/* Prints its variables, and the exit status of the program that its argument names. */
#include <mpi.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **words, char **variables) {
    int status = -1;
    for (char **each = variables; *each; each++)
        printf("variable %s\n", *each);
    MPI_Init(&count, &words);
    MPI_Barrier(MPI_COMM_WORLD);
    if (!fork())
        _exit(execl(words[1], words[1], NULL));
    wait(&status);
    printf("result %d\n", status);
    return MPI_Finalize();
}

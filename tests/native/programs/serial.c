/* The stubs that a serial build has in MPI's place. Their handles mean nothing to a real MPI. */
int MPI_Barrier(int comm) { return comm + 1; }

int use_stubs(void) { return MPI_Barrier(41); }

int MPI_Allreduce(const void *from, int *to) {
    (void)from;
    *to = 42;
    return 0;
}

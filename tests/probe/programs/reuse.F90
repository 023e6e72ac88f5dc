! Two ranks whose handles MPI gives out again, with the tags of reuse.c.
program reuse
  use mpi
  implicit none
  integer :: rank, comm, request, error, value = 0

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, comm, error)
  call MPI_Comm_disconnect(comm, error)
  call MPI_Comm_idup(MPI_COMM_WORLD, comm, request, error)
  call MPI_Wait(request, MPI_STATUS_IGNORE, error)
  call talk(1)
  call MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, comm, error)
  call PMPI_Comm_free(comm, error)
  call PMPI_Comm_dup(MPI_COMM_WORLD, comm, error)
  call talk(2)
  print '(a, i0, a, i0)', 'rank ', rank, ' is process ', getpid()
  flush (6)
  call sleep(600)
contains
  subroutine talk(tag)
    integer, intent(in) :: tag
    if (rank == 1) call MPI_Send(value, 1, MPI_INTEGER, 0, tag, comm, error)
    if (rank == 0) call MPI_Recv(value, 1, MPI_INTEGER, 1, tag, comm, MPI_STATUS_IGNORE, error)
  end subroutine
end program

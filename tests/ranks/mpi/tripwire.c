/* Preloaded into a rank, this acts at a chosen point of the job rather than at a time: after the Nth sum of
 * gradients, where TRIPWIRE is "N SIGNAL", it raises that signal, or for signal 0 spoils that sum. */
#include <mpi.h>
#include <signal.h>
#include <stdlib.h>

int MPI_Allreduce(const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op,
                  MPI_Comm comm) {
    static long sums;
    int status = PMPI_Allreduce(sendbuf, recvbuf, count, datatype, op, comm);
    char *rest = getenv("TRIPWIRE");
    if (!rest || datatype != MPI_FLOAT || ++sums != strtol(rest, &rest, 10)) return status;
    int signal_number = (int)strtol(rest, NULL, 10);
    if (signal_number)
        (void)raise(signal_number);
    else
        *(float *)recvbuf += 1;
    return status;
}

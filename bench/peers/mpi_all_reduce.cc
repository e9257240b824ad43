// MPI's all-reduce, as a baseline:  mpirun -n RANKS mpi_all_reduce BYTES...
#include <mpi.h>

#include "bench/peers/all_reduce.h"

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const auto sum = [](std::vector<float>& x) {
    MPI_Allreduce(MPI_IN_PLACE, x.data(), static_cast<int>(x.size()), MPI_FLOAT, MPI_SUM,
                  MPI_COMM_WORLD);
  };
  const auto largest = [](double value) {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return value;
  };
  lockstep::bench::time_all_reduce(rank, ranks, {argv + 1, argv + argc}, sum, largest);
  return MPI_Finalize();
} catch (const std::exception& error) {
  std::fprintf(stderr, "mpi_all_reduce: %s\n", error.what());
  return 1;
}

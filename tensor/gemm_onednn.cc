#include <dlfcn.h>

#include <stdexcept>

#include <Eigen/Core>
#include <dnnl.h>

#include <lockstep/tensor/tensor.h>

#include "tensor/gemm.h"

static_assert(DNNL_CPU_RUNTIME == DNNL_RUNTIME_OMP || DNNL_CPU_RUNTIME == DNNL_RUNTIME_SEQ,
              "this oneDNN cannot be held to one thread; configure with -DLOCKSTEP_USE_ONEDNN=OFF");

namespace lockstep::detail {
namespace {

/// oneDNN's rounding depends on its thread count, and other cores belong to other ranks. The limit
/// is put back, since the program may use OpenMP itself. The functions are looked up so as to reach
/// whichever OpenMP library oneDNN brought.
class OneThread {
 public:
  OneThread() : before_(get_limit == nullptr ? 1 : get_limit()) {
    if (before_ != 1) set_limit(1);
  }
  ~OneThread() {
    if (before_ != 1) set_limit(before_);
  }
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;

 private:
  static inline const auto get_limit =
      reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_max_threads"));
  static inline const auto set_limit =
      reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "omp_set_num_threads"));
  int before_;
};

void sgemm(std::int64_t m, std::int64_t n, std::int64_t k, const Matrix& a, const Matrix& b,
           float* out, std::int64_t out_pitch) {
  const OneThread one_thread;
  if (dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', m, n, k, 1.0F, a.data, a.pitch,
                 b.data, b.pitch, 0.0F, out, out_pitch) != dnnl_success) {
    throw std::runtime_error("oneDNN's matrix product failed");
  }
}

}  // namespace

void gemm(std::int64_t m, std::int64_t n, std::int64_t k, const Matrix& a, const Matrix& b,
          float* out, std::int64_t out_pitch) {
  const bool few_rows_times_wide_layer =
      !a.transposed && b.transposed && m >= 16 && m <= 64 && n >= 2 * m && k >= 256;
  if (!few_rows_times_wide_layer) {
    sgemm(m, n, k, a, b, out, out_pitch);
    return;
  }
  // This is a micro-batch's forward pass. oneDNN would spend a fifth of it rearranging the weights,
  // so ask for the transposed product, in which it rearranges the few rows.
  thread_local Tensor scratch;
  if (scratch.elements() < m * n) scratch = Tensor::empty({m * n});
  sgemm(n, m, k, {b.data, b.pitch, false}, {a.data, a.pitch, true}, scratch.data(), m);
  Eigen::Map<Eigen::MatrixXf, Eigen::Unaligned, Eigen::OuterStride<>>(out, n, m, out_pitch) =
      Eigen::Map<const Eigen::MatrixXf>(scratch.data(), m, n).transpose();
}

}  // namespace lockstep::detail

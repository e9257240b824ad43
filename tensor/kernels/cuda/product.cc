// The matrix product on a GPU. A block computes a square tile of the output. It brings a slice of k
// at a time into shared memory, from which each thread computes its own square of elements. No two
// threads add to one element, so the bits are those of the reference.
#include <cmath>

#include "tensor/kernels/cuda/kernels.h"

namespace lockstep::detail::gpu {
#ifdef LOCKSTEP_HAS_KERNELS
namespace {

using std::int64_t;

/// The sizes of a kernel. A thread has `Span` by `Span` elements, and a block `Side` by `Side`
/// threads. `Waiting` is the room on the stack of Product.
template <int Side, int Span, int Depth, int Waiting>
struct Tiling {
  static constexpr int span = Span;
  static constexpr int threads = Side * Side;
  static constexpr int width = Side * Span;
  static constexpr int depth = Depth;  ///< Of a slice of k.
  static constexpr int loads = width * depth / threads;
  static constexpr int waiting = Waiting;
  static_assert(run_length % depth == 0 && Span % 4 == 0);

  /// A row for each k. The padding spreads a column over the banks.
  using Slice = float[depth][width + 4];

  /// A thread's `i`-th row or column of the tile. They lie in fours, each one load, and the fours
  /// of neighbouring threads lie side by side.
  LOCKSTEP_FORMULA static int place(int thread, int i) {
    return (i / 4 * 4 * Side) + (thread * 4) + (i % 4);
  }
  LOCKSTEP_FORMULA static int row(int thread, int i) { return place(thread / Side, i); }
  LOCKSTEP_FORMULA static int column(int thread, int j) { return place(thread % Side, j); }

  static int64_t tiles_of(const Product& p) {
    return ((p.m + width - 1) / width) * ((p.n + width - 1) / width);
  }
};

using SmallTiles = Tiling<8, 4, 16, Product::most_waiting>;
using LargeTiles = Tiling<16, 8, 8, 0>;  // Its registers leave no room for the stack.

/// A thread's share of bringing one operand into shared memory. `lines` are the tile's rows of `a`,
/// or its columns of `b`. Neighbouring threads read neighbouring addresses.
template <class T>
struct Loader {
  LOCKSTEP_FORMULA Loader(const float* first, int64_t line_stride, int64_t k_stride, int64_t lines,
                          int thread)
      : along_k(k_stride == 1),
        line(along_k ? thread / T::depth : thread % T::width),
        k(along_k ? thread % T::depth : thread / T::width),
        lines_left(static_cast<int>(lines < T::width ? lines : T::width)),
        own(first + (line * line_stride) + (k * k_stride)),
        slice_stride(k_stride),
        load_stride((line_step() * line_stride) + (k_step() * k_stride)) {}

  LOCKSTEP_FORMULA int line_step() const { return along_k ? T::threads / T::depth : 0; }
  LOCKSTEP_FORMULA int k_step() const { return along_k ? 0 : T::threads / T::width; }

  /// Into registers, so that the wait for memory overlaps with the slice before.
  LOCKSTEP_FORMULA void fetch(int64_t first_k, int length) {
    for (int i = 0; i < T::loads; ++i) {
      const bool is_inside = line + (i * line_step()) < lines_left && k + (i * k_step()) < length;
      values[i] = is_inside ? own[(first_k * slice_stride) + (i * load_stride)] : 0;
    }
  }

  LOCKSTEP_FORMULA void store(T::Slice& slice) const {
    for (int i = 0; i < T::loads; ++i)
      slice[k + (i * k_step())][line + (i * line_step())] = values[i];
  }

  bool along_k;
  int line;
  int k;
  int lines_left;
  const float* own;
  int64_t slice_stride;
  int64_t load_stride;
  float values[T::loads]{};
};

/// A thread's elements. Every index into it is known to the compiler, so it stays in registers.
template <class T>
struct Square {
  float at[T::span][T::span]{};

  LOCKSTEP_FORMULA void add(const Square& other) {
    for (int i = 0; i < T::span; ++i) {
      for (int j = 0; j < T::span; ++j) at[i][j] += other.at[i][j];
    }
  }

  /// Goes on with each element's chain. Zeros cannot pad a short slice: they would turn -0 into 0.
  LOCKSTEP_FORMULA void extend(const T::Slice& a, const T::Slice& b, int length, int thread) {
    Square sums = *this;
    for (int k = 0; k < length; ++k) {
      for (int i = 0; i < T::span; ++i) {
        for (int j = 0; j < T::span; ++j)
          sums.at[i][j] =
              std::fma(a[k][T::row(thread, i)], b[k][T::column(thread, j)], sums.at[i][j]);
      }
    }
    *this = sums;
  }
};

template <class T>
LOCKSTEP_FORMULA int slice_length(int64_t k, int64_t end) {
  return static_cast<int>(end - k < T::depth ? end - k : T::depth);
}

template <class T>
__global__ void __launch_bounds__(T::threads)
    multiply_tiles(int64_t /*tiles*/, Product const __grid_constant__ p) {
  alignas(16) __shared__ typename T::Slice a;
  alignas(16) __shared__ typename T::Slice b;
  const int thread = static_cast<int>(threadIdx.x);
  const int64_t tiles_across = (p.n + T::width - 1) / T::width;
  const int64_t row = blockIdx.x / tiles_across * T::width;
  const int64_t column = blockIdx.x % tiles_across * T::width;
  Loader<T> from_a(&p.a.at(row, 0), p.a.row_stride, p.a.column_stride, p.m - row, thread);
  Loader<T> from_b(&p.b.at(0, column), p.b.column_stride, p.b.row_stride, p.n - column, thread);

  Square<T> stack[T::waiting + 1];  // Its top is first, and holds the part that is being computed.
  Square<T>& total = stack[0];
  int64_t k = 0;
  for (int64_t part = 0; part < p.part_count; ++part) {
    for (int level = T::waiting; level > 0; --level) stack[level] = stack[level - 1];
    total = {};
    const int64_t begin = k;
    const int64_t end = p.parts[part].end;
    from_a.fetch(k, slice_length<T>(k, end));
    from_b.fetch(k, slice_length<T>(k, end));
    while (k < end) {
      const bool is_first_run = k == begin;
      Square<T> run;
      for (int slice = 0; slice < run_length / T::depth && k < end; ++slice) {
        const int length = slice_length<T>(k, end);
        k += length;
        from_a.store(a);
        from_b.store(b);
        __syncthreads();  // The slices are whole.
        from_a.fetch(k, slice_length<T>(k, end));
        from_b.fetch(k, slice_length<T>(k, end));
        run.extend(a, b, length, thread);
        __syncthreads();  // Nobody reads them any more.
      }
      if (!is_first_run) run.add(total);
      total = run;
    }
    if constexpr (T::waiting > 0) {
      for (int64_t left = p.parts[part].additions; left > 0; --left) {
        total.add(stack[1]);
        for (int level = 1; level < T::waiting; ++level) stack[level] = stack[level + 1];
      }
    }
  }
  for (int i = 0; i < T::span; ++i) {
    for (int j = 0; j < T::span; ++j) {
      const int64_t out_row = row + T::row(thread, i);
      const int64_t out_column = column + T::column(thread, j);
      if (out_row < p.m && out_column < p.n) p.out.at(out_row, out_column) = total.at[i][j];
    }
  }
}

template <class T>
void launch_tiles(Product product) {
  int64_t tiles = T::tiles_of(product);
  void* arguments[] = {&tiles, &product};
  check_launch(cudaLaunchKernel(multiply_tiles<T>, dim3(static_cast<unsigned>(tiles)),
                                dim3(T::threads), arguments, 0,
                                static_cast<cudaStream_t>(handle_of(Stream::compute))));
}

}  // namespace

void multiply(const Product& product) {
  // Large tiles read less, but there must be enough of them to keep the GPU busy.
  const bool is_large = product.part_count == 1 && product.m >= LargeTiles::width &&
                        product.n >= LargeTiles::width && LargeTiles::tiles_of(product) >= 64;
  is_large ? launch_tiles<LargeTiles>(product) : launch_tiles<SmallTiles>(product);
}
#else
void multiply(const Product& /*product*/) { refuse_launch(); }
#endif
}  // namespace lockstep::detail::gpu

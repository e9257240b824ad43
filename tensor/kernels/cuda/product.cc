// The matrix product on a GPU. A block computes a square tile of the output. It brings a slice of k
// at a time into shared memory, from which each thread computes its own square of elements. No two
// threads add to one element, so the bits are those of the reference.
#include <cmath>

#include <lockstep/base/range.h>

#include "base/gpu/memory.h"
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

  LOCKSTEP_FORMULA static int64_t tiles_of(const Product& p) {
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

/// The same for an `a` with nested indices. Neighbouring threads take neighbouring values of k.
template <class T>
struct NestedLoader : Loader<T> {
  LOCKSTEP_FORMULA NestedLoader(const Product& product, int64_t row, int thread)
      : Loader<T>(product.a.data, 0, 1, product.m - row, thread), p(product) {
    for (int i = 0; i < T::loads; ++i)
      row_offsets[i] = p.a_rows.offset(row + this->line + (i * this->line_step()));
  }

  LOCKSTEP_FORMULA void fetch(int64_t first_k, int length) {
    const int64_t k_offset = p.a_columns.offset(first_k + this->k);
    for (int i = 0; i < T::loads; ++i) {
      const bool is_inside =
          this->line + (i * this->line_step()) < this->lines_left && this->k < length;
      this->values[i] = is_inside ? p.a.data[row_offsets[i] + k_offset] : 0;
    }
  }

  const Product& p;
  int64_t row_offsets[T::loads]{};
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

LOCKSTEP_FORMULA int64_t runs_of(const Product& p, int64_t part) {
  return (p.part_ends[part] - p.begin_of(part) + run_length - 1) / run_length;
}

/// The values of k in a run, where the runs of all parts are counted together.
LOCKSTEP_FORMULA Range span_of_run(const Product& p, int64_t run) {
  int64_t part = 0;
  for (; run >= runs_of(p, part); ++part) run -= runs_of(p, part);
  const int64_t begin = p.begin_of(part) + (run * run_length);
  return {begin, begin + run_length < p.part_ends[part] ? begin + run_length : p.part_ends[part]};
}

/// A launch computes all tiles of several items. An item is a product of the batch or, if `runs` is
/// set, one run of the only product. `runs` is then [items, m, n], and AddRuns finishes the work.
struct Items {
  Product first;
  Walk batch;
  float* runs;
};

struct AddRuns {
  Product p;
  const float* runs;

  LOCKSTEP_FORMULA void operator()(int64_t element) const {
    float stack[Product::most_waiting + 1]{};
    int depth = 0;
    const float* run = runs + element;
    for (int64_t part = 0; part < p.part_count; ++part) {
      float total = 0;
      for (int64_t i = 0; i < runs_of(p, part); ++i, run += p.m * p.n)
        total = i == 0 ? *run : total + *run;
      for (int64_t left = p.additions[part]; left > 0; --left) total += stack[--depth];
      stack[depth++] = total;
    }
    p.out.at(element / p.n, element % p.n) = p.with_bias(stack[0], element % p.n);
  }
};

template <class T, bool Nested>
LOCKSTEP_FORMULA auto loader_of_a(const Product& p, int64_t offset, int64_t row, int thread) {
  if constexpr (Nested) {
    return NestedLoader<T>(p, row, thread);
  } else {
    return Loader<T>(&p.a.at(row, 0) + offset, p.a.row_stride, p.a.column_stride, p.m - row,
                     thread);
  }
}

template <class T, bool Nested>
__global__ void __launch_bounds__(T::threads)
    multiply_tiles(int64_t /*blocks*/, Items const __grid_constant__ items) {
  const Product& p = items.first;
  alignas(16) __shared__ typename T::Slice a;
  alignas(16) __shared__ typename T::Slice b;
  const int thread = static_cast<int>(threadIdx.x);
  const int64_t item = blockIdx.x / T::tiles_of(p);
  const int64_t tile = blockIdx.x % T::tiles_of(p);
  const int64_t tiles_across = (p.n + T::width - 1) / T::width;
  const int64_t row = tile / tiles_across * T::width;
  const int64_t column = tile % tiles_across * T::width;
  const bool is_one_run = items.runs != nullptr;
  const auto offsets = items.batch.offsets_of<3>(is_one_run ? 0 : item);
  auto from_a = loader_of_a<T, Nested>(p, offsets[1], row, thread);
  Loader<T> from_b(&p.b.at(0, column) + offsets[2], p.b.column_stride, p.b.row_stride, p.n - column,
                   thread);

  Square<T> stack[T::waiting + 1];  // Its top is first, and holds the part that is being computed.
  Square<T>& total = stack[0];
  for (int64_t part = 0; part < (is_one_run ? 1 : p.part_count); ++part) {
    for (int level = T::waiting; level > 0; --level) stack[level] = stack[level - 1];
    total = {};
    const auto [begin, end] =
        is_one_run ? span_of_run(p, item) : Range{p.begin_of(part), p.part_ends[part]};
    int64_t k = begin;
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
      for (int64_t left = p.additions[part]; left > 0; --left) {
        total.add(stack[1]);
        for (int level = 1; level < T::waiting; ++level) stack[level] = stack[level + 1];
      }
    }
  }
  const Strided<float> out =
      is_one_run ? Strided<float>{items.runs + (item * p.m * p.n), p.n, 1}
                 : Strided<float>{p.out.data + offsets[0], p.out.row_stride, p.out.column_stride};
  for (int i = 0; i < T::span; ++i) {
    for (int j = 0; j < T::span; ++j) {
      const int64_t out_row = row + T::row(thread, i);
      const int64_t out_column = column + T::column(thread, j);
      if (out_row < p.m && out_column < p.n)
        out.at(out_row, out_column) =
            is_one_run ? total.at[i][j] : p.with_bias(total.at[i][j], out_column);
    }
  }
}

template <class T, bool Nested = false>
void launch_tiles(Items items, int64_t count) {
  int64_t blocks = count * T::tiles_of(items.first);
  void* arguments[] = {&blocks, &items};
  check_launch(cudaLaunchKernel(multiply_tiles<T, Nested>, dim3(static_cast<unsigned>(blocks)),
                                dim3(T::threads), arguments, 0,
                                static_cast<cudaStream_t>(handle_of(Stream::compute))));
}

}  // namespace

void multiply(const Product& first, const Walk& batch, int64_t count) {
  const Product& p = first;
  // Large tiles read less, but there must be enough of them to keep the GPU busy.
  if (!p.is_nested && p.part_count == 1 && p.m >= LargeTiles::width && p.n >= LargeTiles::width &&
      count * LargeTiles::tiles_of(p) >= 64)
    return launch_tiles<LargeTiles>({p, batch, nullptr}, count);

  const auto launch_small = p.is_nested ? launch_tiles<SmallTiles, true> : launch_tiles<SmallTiles>;
  if (count > 1 || p.k <= 8 * run_length || SmallTiles::tiles_of(p) >= 256)
    return launch_small({p, batch, nullptr}, count);
  // A few blocks would go through a long k alone, as in a convolution's weight gradient.
  int64_t runs = 0;
  for (int64_t part = 0; part < p.part_count; ++part) runs += runs_of(p, part);
  thread_local Scratch scratch(Stream::compute);
  auto* const room = scratch.reserve(DType::float32, runs * p.m * p.n, Device::cuda).data<float>();
  launch_small({p, batch, room}, runs);
  launch(p.m * p.n, AddRuns{p, room});
}
#else
void multiply(const Product& /*first*/, const Walk& /*batch*/, std::int64_t /*count*/) {
  refuse_launch();
}
#endif
}  // namespace lockstep::detail::gpu

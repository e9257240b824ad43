// A product that leaves out the terms in which one factor is zero. After ReLU and max pooling, nine
// in ten of a convolution's output gradients are zero, so its backward pass gains a great deal.
//
// product.cc includes this inside its namespace, once for each instruction set.

/// out[i, j] is the sum over k of sparse[i, k] dense[k, j]. Tables say where those lie.
struct SparseProduct {
  int64_t m;
  int64_t n;
  int64_t k;
  const float* sparse;
  const int64_t* sparse_rows;
  const int64_t* sparse_columns;  ///< Whole vectors of them are neighbours.
  const float* dense;
  const int64_t* dense_rows;
  const int64_t* dense_columns;  ///< Each `stretch` of them are neighbours, and are whole vectors.
  int64_t stretch;
  Strided<float> out;  ///< Its rows are dense.
};

constexpr int most_sums = 12;  // In vectors. They stay in registers.

/// Adds one run's `terms` to `vectors` of a row of the output. The first run adds them to 0.
template <int Vectors = most_sums>
HWY_INLINE void add_terms(const SparseProduct& p, const float* row, int64_t first,
                          std::span<const std::uint8_t> terms, const float* dense, int64_t vectors,
                          float* out) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return add_terms<Vectors - 1>(p, row, first, terms, dense, vectors, out);
  }
  hn::Vec<decltype(full)> sums[Vectors];
#pragma GCC unroll 12
  for (int v = 0; v < Vectors; ++v) sums[v] = hn::Zero(full);
  for (const std::uint8_t term : terms) {
    const auto factor = hn::Set(full, row[p.sparse_columns[first + term]]);
    const float* const others = dense + p.dense_rows[first + term];
#pragma GCC unroll 12
    for (int v = 0; v < Vectors; ++v)
      sums[v] = hn::MulAdd(factor, hn::LoadU(full, others + (v * lanes)), sums[v]);
  }
#pragma GCC unroll 12
  for (int v = 0; v < Vectors; ++v) {
    const auto earlier = first == 0 ? hn::Zero(full) : hn::LoadU(full, out + (v * lanes));
    hn::StoreU(hn::Add(earlier, sums[v]), full, out + (v * lanes));
  }
}

/// For each byte, the places of its bits that are 0, a byte each.
constexpr std::array<std::uint64_t, 256> places_of_clear_bits = [] {
  std::array<std::uint64_t, 256> table{};
  for (unsigned bits = 0; bits < table.size(); ++bits) {
    for (int place = 7; place >= 0; --place)
      table[bits] = (bits >> place & 1) == 0 ? table[bits] << 8 | place : table[bits];
  }
  return table;
}();

/// Lists the terms that are not zero, counted from `first`, in room for a run and 8 more. It has no
/// branch, since no processor could predict one.
HWY_INLINE std::span<const std::uint8_t> list_terms(const SparseProduct& p, const float* row,
                                                    int64_t first, std::uint8_t* room) {
  static_assert(run_length <= 256);
  std::uint8_t* next = room;
  const int64_t* const columns = p.sparse_columns + first;
  for (int64_t k = 0, end = std::min(run_length, p.k - first); k < end; k += narrow_lanes) {
    std::uint8_t zeros[8];
    hn::StoreMaskBits(narrow, hn::Eq(hn::LoadU(narrow, row + columns[k]), hn::Zero(narrow)), zeros);
    const std::uint64_t places = places_of_clear_bits[zeros[0]] + (k * 0x0101010101010101U);
    std::memcpy(next, &places, sizeof(places));
    next += narrow_lanes - std::popcount(zeros[0]);
  }
  return {room, next};
}

HWY_NOINLINE void multiply_sparsely(const SparseProduct p) {
  std::uint8_t room[run_length + 8];
  for (int64_t i = 0; i < p.m; ++i) {
    const float* const row = p.sparse + p.sparse_rows[i];
    for (int64_t first = 0; first < p.k; first += run_length) {
      const std::span terms = list_terms(p, row, first, room);
      for (int64_t j = 0, end = 0; j < p.n;) {
        if (j == end) end += p.stretch;
        const int64_t vectors = std::min<int64_t>((end - j) / lanes, most_sums);
        add_terms(p, row, first, terms, p.dense + p.dense_columns[j], vectors, &p.out.at(i, j));
        j += vectors * lanes;
      }
    }
  }
}

/// How many of an index's elements, one after another, are neighbours in memory.
int64_t stretch_of(const NestedIndex& index) {
  int64_t stretch = 1;
  for (int axis = 2; axis >= 0 && index.strides[axis] == stretch; --axis)
    stretch *= index.lengths[axis];
  return stretch;
}

/// Whether the layouts let it leave out zeros, and a sample of the factor has enough of them.
bool gains_by_skipping(const Job& p) {
  const bool of_a = p.sparse == Product::Factor::a;
  if (!p.is_nested || stretch_of(of_a ? p.a_columns : p.a_rows) % lanes != 0) return false;
  const bool has_vectors = p.n % lanes == 0 && p.b.column_stride == 1 && p.out.column_stride == 1;
  if (of_a && (!has_vectors || p.part_count > 1)) return false;
  constexpr int64_t samples = 251;
  int64_t terms = 0;
  for (int64_t i = 0; i < samples; ++i) {
    const int64_t k = i * p.k / samples;
    const int64_t other = i * 7919 % (of_a ? p.m : p.n);  // A prime scatters them.
    const float factor = of_a ? p.a.data[p.row_offsets[other] + p.k_offsets[k]] : p.b.at(k, other);
    terms += factor != 0 ? 1 : 0;
  }
  // A term waits for the one before, so it takes as long as eight multiply-adds even if it has
  // fewer. Listing the terms doubles that.
  const int64_t vectors = std::min<int64_t>((of_a ? p.n : stretch_of(p.a_rows)) / lanes, 8);
  return terms * 8 * 2 < samples * vectors;
}

const int64_t* evenly_spaced(int64_t count, int64_t stride, Scratch& scratch) {
  return offsets_of({{1, 1, static_cast<std::uint32_t>(count)}, {0, 0, stride}}, scratch);
}

void skip_zeros_of_a(const Job& p) {
  thread_local std::array<Scratch, 2> tables;
  multiply_sparsely({p.m, p.n, p.k, p.a.data, p.row_offsets, p.k_offsets, p.b.data,
                     evenly_spaced(p.k, p.b.row_stride, tables[0]),
                     evenly_spaced(p.n, 1, tables[1]), p.n, p.out});
}

/// As the transpose, b' a'. The columns of `out` must be dense.
void skip_zeros_of_b(const Job& p) {
  thread_local std::array<Scratch, 3> room;
  const int64_t pitch = round_up(p.k, 32) + 16;
  float* const turned = room_in(room[0], p.n * pitch);
  copy_matrix(p.b.transposed(), {turned, pitch, 1}, p.n, p.k);
  for (int64_t j = 0; j < p.n; ++j) std::fill_n(turned + (j * pitch) + p.k, lanes, 0.0F);
  multiply_sparsely({p.n, p.m, p.k, turned, evenly_spaced(p.n, pitch, room[1]),
                     evenly_spaced(p.k, 1, room[2]), p.a.data, p.k_offsets, p.row_offsets,
                     stretch_of(p.a_rows), p.out.transposed()});
}

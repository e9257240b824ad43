// Parts and ConstParts: memory with one part for each member of a group.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <ranges>
#include <type_traits>
#include <vector>

#include <lockstep/base/buffer.h>

namespace lockstep {

namespace detail {

template <class T>
concept Borrowing = std::is_base_of_v<Borrower, std::remove_cvref_t<T>>;

/// Whether the elements of an argument of this type are still there after the call.
template <class T>
concept OutlivesCall =
    std::is_lvalue_reference_v<T> || std::ranges::borrowed_range<T> || Borrowing<T> ||
    LastingForeign<T> || Borrowing<std::ranges::range_value_t<T>>;

void check_lengths(const std::vector<std::int64_t>& lengths, const Shape& shape);
[[noreturn]] void refuse_part(int member, std::int64_t count);

/// [size, ...] gives [...], and [size * n, ...] gives [n, ...]. Any other shape gives one axis.
Shape part_shape(const Shape& whole, int size);

}  // namespace detail

/// The many-part side of a gather, scatter or the like. It is one of:
///
///   - a flat buffer, `[size, ...]` or `[size * n, ...]`, which is cut into equal parts;
///   - a list with a buffer per member, such as `std::vector<std::vector<float>>` or `{a, b, c}`;
///   - `Parts::cut(flat, lengths)`, for parts of unequal length that lie end to end.
///
/// It owns none of the elements. Making one from a list allocates; copying it does not.
template <bool Writable>
class BasicParts : detail::Borrower {
 public:
  using Part = BasicBuffer<Writable>;

  /// No parts: what a member other than the root may pass.
  BasicParts() = default;

  template <std::convertible_to<Part> Flat>
  BasicParts(Flat&& flat) : flat_(std::forward<Flat>(flat)) {}

  template <std::ranges::forward_range List>
    requires(!Element<std::ranges::range_value_t<List>> &&
             std::convertible_to<std::ranges::range_reference_t<List>, Part> &&
             detail::OutlivesCall<std::ranges::range_reference_t<List>> &&
             (!Writable || detail::OutlivesCall<List>))
  BasicParts(List&& list)
      : list_(std::make_shared<std::vector<Part>>(std::ranges::begin(list),
                                                  std::ranges::end(list))) {}

  BasicParts(std::initializer_list<Part> list) : list_(std::make_shared<std::vector<Part>>(list)) {}

  template <bool OtherWritable>
    requires(OtherWritable && !Writable)
  BasicParts(const BasicParts<OtherWritable>& other)
      : BasicParts(other.list() ? BasicParts(*other.list()) : BasicParts(other.flat())) {}

  /// Throws Error unless `lengths`, in elements, add up to the `whole`, which may not be a
  /// temporary.
  template <std::convertible_to<Part> Flat>
    requires detail::OutlivesCall<Flat>
  static BasicParts cut(Flat&& whole, const std::vector<std::int64_t>& lengths) {
    const Part flat = std::forward<Flat>(whole);
    detail::check_lengths(lengths, flat.shape());
    std::vector<Part> list;
    std::int64_t begin = 0;
    for (const std::int64_t length : lengths) {
      list.push_back(flat.slice(begin, begin + length));
      begin += length;
    }
    return list;
  }

  /// The list, or null if this is a flat buffer.
  const std::vector<Part>* list() const { return list_.get(); }

  /// The flat buffer, or no elements if this is a list.
  const Part& flat() const { return flat_; }

  /// The part of `member`, in a group of `size`. Throws Error if there is none.
  Part part(int member, int size) const {
    const std::int64_t count = list_ ? std::ssize(*list_) : size;
    if (member < 0 || member >= count) detail::refuse_part(member, count);
    if (list_) return (*list_)[member];
    const std::int64_t length = flat_.elements() / size;
    const Part slice = flat_.slice(member * length, (member + 1) * length);
    return {slice.data(), slice.dtype(), detail::part_shape(flat_.shape(), size), slice.device()};
  }

 private:
  Part flat_;
  std::shared_ptr<const std::vector<Part>> list_;
};

using Parts = BasicParts<true>;        ///< What a call may write.
using ConstParts = BasicParts<false>;  ///< What it only reads.

}  // namespace lockstep

#pragma once

#include <filesystem>

#include <lockstep/tensor/tensor.h>

namespace lockstep::detail {

/// Reads one array in MNIST's IDX format: two zero bytes, a byte for the element type, a byte for
/// the number of axes, their lengths as u32, then the elements. Everything is big-endian.
///
/// The result has two axes, [items, values per item], whatever the file has.
Tensor read_idx_file(const std::filesystem::path& path);

}  // namespace lockstep::detail

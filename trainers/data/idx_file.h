#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include <lockstep/tensor/tensor.h>

namespace lockstep::detail {

struct IdxArray {
  Tensor items;                           ///< [items, values per item], whatever the file has.
  std::vector<std::uint32_t> item_shape;  ///< The file's axes after the first.
};

/// Reads one array in MNIST's IDX format: two zero bytes, a byte for the element type, a byte for
/// the number of axes, their lengths as u32, then the elements. Everything is big-endian.
IdxArray read_idx_file(const std::filesystem::path& path);

}  // namespace lockstep::detail

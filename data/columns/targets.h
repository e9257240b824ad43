// What a model is to predict.
#pragma once

#include <optional>
#include <span>

#include <lockstep/tensor/tensor.h>

#include "data/columns/samples.h"

namespace lockstep::detail {

inline constexpr std::size_t most_classes = 65536;

/// One column, or several to predict together.
struct Targets {
  const Table& table;
  std::span<const Column> columns;
};

/// Decides the task, unless told, and fills in the preprocessing's labels or its target's scaling.
/// Labels come from all `rows`, and a scaling from the `training` ones.
void fit_targets(Preprocessing& preprocessing, const Targets& targets, const RowList& rows,
                 const RowList& training, std::optional<bool> classifies);

/// Class numbers, int64 [rows], or scaled values, float32 [rows, outputs].
Tensor encode_targets(const Preprocessing& preprocessing, const Targets& targets,
                      const RowList& rows);

}  // namespace lockstep::detail

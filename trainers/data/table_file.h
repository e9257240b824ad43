#pragma once

#include <filesystem>

#include "trainers/data/notes.h"
#include "trainers/data/table.h"
#include "trainers/data/table_layout.h"

namespace lockstep::detail {

inline constexpr std::size_t most_columns = 100'000;

/// Reads text whose cells are separated by commas, semicolons, tabs, bars or spaces.
Table read_table(const std::filesystem::path& path, const HeaderHint& hint, Notes& notes);

}  // namespace lockstep::detail

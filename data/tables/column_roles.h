// What each column of a table is for.
#pragma once

#include <vector>

#include "data/columns/samples.h"

namespace lockstep::detail {

/// Every column is a number that is taken as it is, unless the request ignores it.
std::vector<Field> fields_as_numbers(const Table& table, const DataRequest& request);

inline constexpr std::size_t most_categories = 1000;

/// A field for each column, with its name and role.
std::vector<Field> assign_roles(const Table& table, const DataRequest& request, Warnings& warnings);

/// For each field, its column in `table`: by name, or by position if either has no header. Null for
/// an ignored field, and for an absent target unless it is needed.
std::vector<const Column*> find_columns(const std::vector<Field>& fields, const Table& table,
                                        bool needs_target);

}  // namespace lockstep::detail

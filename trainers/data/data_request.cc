#include "trainers/data/data_request.h"

#include <algorithm>

#include <lockstep/tensor/random.h>
#include <lockstep/trainers/dataset.h>

#include "comm/errors.h"
#include "trainers/data/array_data.h"
#include "trainers/data/array_set.h"
#include "trainers/data/table_data.h"

namespace lockstep {
namespace detail {
namespace {

bool is_about_arrays(const DataRequest& request) {
  const bool arrays = holds_arrays(request.path);
  const auto name = [](bool is_arrays) { return is_arrays ? "arrays" : "a table"; };
  if (request.test_path && holds_arrays(*request.test_path) != arrays) {
    bad_input("{} holds {}, but {} holds {}; give both in one form", request.path, name(arrays),
              *request.test_path, name(!arrays));
  }
  if (request.schema && request.schema->fields.empty() != arrays) {
    bad_input("{} holds {}, but the model was trained on {}", request.path, name(arrays),
              name(!arrays));
  }
  if (arrays && (request.target || request.missing || request.has_header ||
                 !request.ignored.empty() || !request.categorical.empty())) {
    bad_input(
        "--target, --ignore, --categorical, --missing and --header are for tables, but {} holds "
        "arrays",
        request.path);
  }
  return arrays;
}

}  // namespace

Data read_data(const DataRequest& request) {
  return is_about_arrays(request) ? read_array_data(request) : read_table_data(request);
}

Data read_inputs(const DataRequest& request) {
  return is_about_arrays(request) ? read_array_inputs(request) : read_table_inputs(request);
}

float divisor_of(const Schema& schema, DType inputs) {
  return inputs == DType::uint8 ? static_cast<float>(schema.scalings.front().scale) : 1;
}

RowList hold_out(RowList& rows, std::uint64_t seed, const std::string& file) {
  if (rows.size() < 2) bad_input("{} has too few usable rows to hold some out for testing", file);
  RowList order(rows.size());
  RandomStream{seed, RandomUse::data}.permute(order);
  const std::int64_t tenth = std::max<std::int64_t>(std::ssize(rows) / 10, 1);
  RowList kept;
  RowList held;
  for (std::size_t i = 0; i < rows.size(); ++i) (order[i] < tenth ? held : kept).push_back(rows[i]);
  rows = std::move(kept);
  return held;
}

}  // namespace detail

LabelledData read_labelled_arrays(const std::filesystem::path& path) {
  detail::Data data = detail::read_array_data({.path = path, .classifies = true});
  const auto dataset = [&](detail::Samples& samples) {
    const float divisor = detail::divisor_of(data.schema, samples.inputs.dtype());
    return TensorDataset(std::move(samples.inputs), std::move(samples.targets), divisor);
  };
  return {dataset(data.train), dataset(data.test), data.schema.outputs};
}

}  // namespace lockstep

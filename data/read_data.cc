#include "data/read_data.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <utility>

#include <lockstep/tensor/ops.h>

#include "base/errors.h"
#include "base/os/console.h"
#include "base/os/descriptor.h"
#include "data/arrays/array.h"
#include "data/tables/table_file.h"

namespace lockstep {
namespace detail {
namespace {

bool is_about_arrays(const DataRequest& request) {
  const bool arrays = holds_arrays(request.path);
  const auto name = [](bool is_arrays) { return is_arrays ? "arrays or pictures" : "a table"; };
  if (request.test_path && holds_arrays(*request.test_path) != arrays) {
    bad_input("{} holds {}, but {} holds {}; give both in one form", request.path, name(arrays),
              *request.test_path, name(!arrays));
  }
  if (request.image_size && !request.as_images && !arrays)
    bad_input("DataRequest::image_size needs DataRequest::as_images, since {} is a table",
              request.path);
  const std::optional<Preprocessing>& how = request.preprocessing;
  if (how && how->fields.empty() != arrays && !(arrays && how->image.axes() > 0)) {
    bad_input("{} holds {}, but the model was trained on {}", request.path, name(arrays),
              name(!arrays));
  }
  if (arrays && (request.target || request.missing || request.has_header ||
                 !request.ignored.empty() || !request.categorical.empty())) {
    bad_input(
        "DataRequest::target, DataRequest::ignored, DataRequest::categorical, DataRequest::missing "
        "and DataRequest::has_header are for tables, but {} holds {}",
        request.path, name(true));
  }
  return arrays;
}

/// What a reader starts with.
Data data_for(const DataRequest& request, bool are_arrays) {
  Data data{request.preprocessing.value_or(Preprocessing{})};
  Preprocessing& how = data.preprocessing;
  // This is the one place that decides by which release's rules files are read.
  how.read_as = std::max(how.read_as, Release::second);
  if (request.resumed) how.read_as = std::min(how.read_as, request.resumed->read_as);
  if (request.as_first_release) how.read_as = Release::first;
  if (!are_arrays) return data;
  // A table's pixels share one scaling, so a CNN that learned from them takes arrays too.
  for (const Field& field : std::exchange(how.fields, {})) {
    if (field.role == Field::Role::number) how.scalings = {field.scaling};
  }
  return data;
}

/// Readers give a row for each sample, which for a model of images is one again.
ConstView as_model_takes(const Preprocessing& how, const ConstView& rows) {
  return how.image.axes() == 0 ? rows : rows.reshape(how.image.with_leading(rows.shape()[0]));
}

std::string name_of(const std::string& path) { return path == "-" ? "standard input" : path; }

/// Readers open a file several times, and jump about in it. So a pipe is first copied to memory.
/// Returns none for anything else.
Descriptor copy_of_pipe(const std::string& path) {
  std::error_code ignored;
  if (path != "-" && !std::filesystem::is_other(path, ignored)) return {};
  const Descriptor pipe(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  Descriptor memory(memfd_create("lockstep-input", MFD_CLOEXEC));
  std::string piece(1 << 20, '\0');
  for (std::uint64_t total = 0;;) {
    const ssize_t count =
        pipe ? TEMP_FAILURE_RETRY(read(pipe.get(), piece.data(), piece.size())) : -1;
    if (count == 0) return memory;
    if (count < 0 || !write_fully(memory.get(), std::string_view(piece).substr(0, count)))
      bad_input("{} cannot be read: {}", name_of(path), last_system_error());
    if (const auto excess = too_large(total += count))
      bad_input("{} takes {}", name_of(path), *excess);
  }
}

PreparedInputs prepare_inputs(DataRequest request, bool with_targets) {
  const Descriptor copy = copy_of_pipe(request.path);
  const std::string name = name_of(request.path);
  if (copy) request.path = fmt::format("/proc/self/fd/{}", copy.get());
  const auto with_name = [&](std::string text) {
    const std::size_t at = copy ? text.find(request.path) : std::string::npos;
    return at == std::string::npos ? text : text.replace(at, request.path.size(), name);
  };
  Data data;
  try {
    data = read_sample_inputs(request, with_targets);
  } catch (const Error& error) {
    throw Error(error.kind(), with_name(error.what()));
  }
  std::ranges::transform(data.warnings, data.warnings.begin(), with_name);
  std::ranges::transform(data.files, data.files.begin(), with_name);
  const float divisor = divisor_of(data.preprocessing, data.test.inputs.dtype());
  if (!with_targets) data.test.targets = Tensor::zeros({data.test.inputs.shape()[0]});
  const auto owner = std::make_shared<const Samples>(std::move(data.test));
  return {data.preprocessing,
          {as_model_takes(data.preprocessing, owner->inputs), owner->targets, divisor, owner},
          data.warnings,
          data.blanks,
          data.files};
}

}  // namespace

Data read_samples(DataRequest request) {
  // Today's rules would fit another preprocessing than the first release's did.
  const bool follows_run = request.resumed && request.resumed->read_as == Release::first;
  if (follows_run) request.preprocessing = request.resumed;
  const bool are_arrays = is_about_arrays(request);
  // The second release let options contradict a saved model, and such a run must still go on.
  if (const auto& model = request.preprocessing; model && (follows_run || !request.resumed)) {
    check_roles_agree(model->fields, request);
    if (!follows_run && request.classifies == !model->classifies())
      bad_input(
          "DataRequest::classifies contradicts the model, which has another task; leave it out");
  }
  Data data = data_for(request, are_arrays);
  (are_arrays ? read_array_data : read_table_data)(request, data);
  if (!request.test_path) return data;
  request.path = *request.test_path;
  request.preprocessing = data.preprocessing;
  (are_arrays ? read_array_inputs : read_table_inputs)(request, true, data);
  return data;
}

Data read_sample_inputs(const DataRequest& request, bool with_targets) {
  const bool are_arrays = is_about_arrays(request);
  Data data = data_for(request, are_arrays);
  (are_arrays ? read_array_inputs : read_table_inputs)(request, with_targets, data);
  return data;
}

float divisor_of(const Preprocessing& preprocessing, DType inputs) {
  return inputs == DType::uint8 ? static_cast<float>(preprocessing.scalings.front().scale) : 1;
}

NamedArrays arrays_of(const Data& data) {
  return {{"y_train", data.train.targets},
          {"y_test", data.test.targets},
          {"x_train", data.train.inputs},
          {"x_test", data.test.inputs}};
}

Metadata metadata_of(const Data& data) {
  std::string hashes = std::to_string(divisor_of(data.preprocessing, data.train.inputs.dtype()));
  for (const auto& [name, array] : arrays_of(data)) hashes += fingerprint(array);
  Metadata metadata{{"preprocessing", data.preprocessing.to_json()},
                    {"fingerprint", fingerprint(hashes)}};
  for (std::size_t i = 0; i < data.warnings.size(); ++i)
    metadata["warning " + std::to_string(i)] = data.warnings[i];
  return metadata;
}

PreparedData assemble(const NamedArrays& arrays, const Metadata& metadata,
                      const std::shared_ptr<const void>& owner) {
  const Preprocessing preprocessing = Preprocessing::from_json(metadata.at("preprocessing"));
  const auto dataset = [&](const std::string& split) {
    const auto view = [&](const std::string& name) {
      return ConstView::of(
          std::ranges::find(arrays, name + split, &NamedArrays::value_type::first)->second);
    };
    return TensorDataset(as_model_takes(preprocessing, view("x_")), view("y_"),
                         divisor_of(preprocessing, view("x_").dtype()), owner);
  };
  Warnings warnings;
  while (metadata.contains("warning " + std::to_string(warnings.size())))
    warnings.push_back(metadata.at("warning " + std::to_string(warnings.size())));
  return {preprocessing, dataset("train"), dataset("test"), warnings, metadata.at("fingerprint")};
}

PreparedData prepare(Data data) {
  const auto owner = std::make_shared<const Data>(std::move(data));
  return assemble(arrays_of(*owner), metadata_of(*owner), owner);
}

}  // namespace detail

PreparedData read_data(const DataRequest& request) {
  return prepare(detail::read_samples(request));
}

PreparedInputs read_inputs(const DataRequest& request) {
  return detail::prepare_inputs(request, false);
}

PreparedInputs read_test_data(const DataRequest& request) {
  if (!request.preprocessing || request.preprocessing->outputs == 0)
    detail::bad_argument(
        "read_test_data needs the preprocessing of the model that is to be scored");
  return detail::prepare_inputs(request, true);
}

}  // namespace lockstep

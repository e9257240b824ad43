#include <algorithm>

#include <fmt/ranges.h>

#include <lockstep/tensor/ops.h>

#include "data/arrays/images.h"

namespace lockstep::detail {
namespace {

constexpr float least_variation = 1e-3F;

void check_fits(const Tensor& x, DType dtype, const std::string& name) {
  if (const auto excess = too_large(x.elements() * size_of(dtype))) {
    bad_input("{} has {} values, which as {} take {}", name, x.elements(), to_string(dtype),
              *excess);
  }
}

/// Rounding to float32 must wait until values are centred, or large ones that lie close together,
/// such as times, would all become the same.
std::vector<double> exact_row(const Tensor& x, std::int64_t row) {
  std::vector<double> values(x.shape()[1]);
  copy(x.select(0, row), View::of(values));
  return values;
}

/// The shape to give pictures: that of a model which exists, or else what the user asks for.
Shape shape_for_pictures(const Preprocessing& how, const DataRequest& request) {
  const Shape image = image_for(how);
  if (!request.image_size) return image;
  const auto [height, width] = *request.image_size;
  if (image.axes() == 0) return {height, width};
  if (image[0] == height && image[1] == width) return image;
  bad_input(
      "the model takes images of {} x {}, which DataRequest::image_size contradicts; leave it out",
      image[0], image[1]);
}

/// As bytes if they are all whole numbers from 0 to 255.
Array read_x(const ArraySet& set, Split split, const DataRequest& request, const Preprocessing& how,
             bool may_become_bytes = true) {
  Array x = set.read(split, Content::inputs, shape_for_pictures(how, request));
  x.has_channels_last = !set.pictures(split).empty();
  if (x.has_channels_last && how.inputs > 0 && image_for(how).axes() == 0 && x.shape[3] > 1) {
    bad_input(
        "{} is in colour, but the model does not say whether it takes channels first or last; save "
        "the pixels as .npy, in the shape of its training data",
        x.name);
  }
  if (!x.texts.empty()) bad_input("{} holds strings, but inputs must be numbers", x.name);
  if (set.is_idx() && x.shape.size() == 1)
    bad_input("{} has one axis, as labels do, and so holds no images", x.name);
  if (x.values.dtype() == DType::uint8) return x;
  if (how.read_as == Release::first) x.values = cast(x.values, DType::float32);
  for (std::int64_t row = 0; row < x.items(); ++row) {
    const std::vector<double> values = exact_row(x.values, row);
    const auto bad = std::ranges::find_if_not(
        values, [](double v) { return std::abs(v) <= std::numeric_limits<float>::max(); });
    if (bad != values.end()) {
      bad_input("{} holds a value that is not finite as a float32, at [{}, {}]; fill or drop it",
                x.name, row, bad - values.begin());
    }
    may_become_bytes = may_become_bytes && std::ranges::all_of(values, is_byte);
  }
  if (may_become_bytes) x.values = cast(x.values, DType::uint8);
  return x;
}

bool is_one_hot(const Tensor& y) {
  const std::int64_t width = y.shape()[1];
  for (std::int64_t row = 0; row < y.shape()[0]; ++row) {
    const std::span values(y.data<double>() + (row * width), width);
    if (std::ranges::count(values, 1) != 1 || std::ranges::count(values, 0) != width - 1)
      return false;
  }
  return width > 1;
}

struct TargetTable : Table {
  std::int64_t one_hot_classes = 0;  ///< If its one column has the class numbers of one-hot rows.
};

TargetTable read_y(const ArraySet& set, Split split, const Array& x, bool may_be_one_hot) {
  const Array y = set.read(split, Content::targets);
  if (y.items() != x.items()) {
    bad_input(
        "{} has {} samples, but {} has {} labels. Their shapes are ({}) and ({}), and the first "
        "axis must count samples",
        x.name, x.items(), y.name, y.items(), fmt::join(x.shape, ", "), fmt::join(y.shape, ", "));
  }
  TargetTable table{{.name = y.name, .row_numbers = all_rows(y.items())}};
  if (!y.texts.empty()) {
    if (std::ssize(y.texts) != y.items())
      bad_input("{} has several strings for each sample, but a label is one", y.name);
    Column& column = table.columns.emplace_back("");
    for (const std::string& text : y.texts) column.add_word(text);
    return table;
  }
  check_fits(y.values, DType::float64, y.name);
  Tensor values = cast(y.values, DType::float64);
  if (may_be_one_hot && is_one_hot(values)) {
    table.one_hot_classes = values.shape()[1];
    const Tensor classes = argmax(cast(values, DType::float32), 1);
    values = cast(classes.reshape({y.items(), 1}), DType::float64);
  }
  const std::int64_t width = values.shape()[1];
  for (std::int64_t index = 0; index < width; ++index) {
    Column& column = table.columns.emplace_back(width == 1 ? "" : std::to_string(index));
    for (std::int64_t row = 0; row < y.items(); ++row) {
      const double value = values.data<double>()[(row * width) + index];
      if (!std::isfinite(value)) table.refuse_cell(row, column, "is not finite; fill or drop it");
      column.add_number(value);
    }
  }
  return table;
}

std::vector<Scaling> fit_scalings(const Tensor& x, const RowList& rows, bool are_images) {
  const std::int64_t width = x.shape()[1];
  if (x.dtype() == DType::uint8) {
    std::uint8_t largest = 1;
    for (const std::int64_t row : rows) {
      for (const std::uint8_t value : std::span(x.data<std::uint8_t>() + (row * width), width))
        largest = std::max(largest, value);
    }
    return {{0, static_cast<double>(largest)}};
  }
  const std::vector<double> first = exact_row(x, rows.front());
  bool varies = false;
  const auto is_tame = [&](std::int64_t row) {
    const std::vector<double> values = exact_row(x, row);
    varies = varies || !std::ranges::equal(values, first, [](double a, double b) {
               return std::abs(a - b) < least_variation;
             });
    return std::ranges::all_of(values, [](double v) { return std::abs(v) <= tame; });
  };
  if (std::ranges::all_of(rows, is_tame) && varies) return {{}};
  // A convolution treats all pixels alike, so they share a scaling.
  std::vector<Spread> spreads(are_images ? 1 : width);
  for (const std::int64_t row : rows) {
    const std::vector<double> values = exact_row(x, row);
    for (std::int64_t i = 0; i < width; ++i) spreads[are_images ? 0 : i].add(values[i]);
  }
  std::vector<Scaling> scalings(spreads.size());
  std::ranges::transform(spreads, scalings.begin(), &Spread::scaling);
  return scalings;
}

Tensor rows_of(const Tensor& x, const RowList& rows) {
  Tensor some = Tensor::empty(x.shape().with(0, std::ssize(rows)), x.dtype());
  take_rows(x, ConstView::of(rows), some);
  return some;
}

Tensor encode_inputs(const Preprocessing& how, Tensor x, const std::string& name) {
  const std::int64_t width = x.shape()[1];
  if (width != how.inputs)
    bad_input("{} has {} samples of {} values, but the model takes {} values", name, x.shape()[0],
              width, how.inputs);
  const std::vector<Scaling>& scalings = how.scalings;
  if (x.dtype() == DType::uint8 && scalings.size() == 1 && scalings.front().mean == 0) return x;
  check_fits(x, DType::float32, name);
  const bool is_in_place = x.dtype() == DType::float32;
  Tensor encoded = is_in_place ? Tensor() : Tensor::empty(x.shape());
  float* out = (is_in_place ? x : encoded).data();
  for (std::int64_t row = 0; row < x.shape()[0]; ++row) {
    const std::vector<double> values = exact_row(x, row);
    for (std::int64_t i = 0; i < width; ++i, ++out) {
      *out = scalings[scalings.size() == 1 ? 0 : i].apply(values[i]);
      if (!std::isfinite(*out)) bad_input("{} holds a value that is too large to scale", name);
    }
  }
  return std::move(is_in_place ? x : encoded);
}

void check_range(const Preprocessing& how, const Array& x, Warnings& warnings) {
  if (how.scalings.size() != 1 || how.scalings.front().mean != 0) return;
  ValueRange range;
  for (std::int64_t row = 0; row < x.items(); ++row) {
    for (const double value : exact_row(x.values, row)) range.add(value);
  }
  range.check(how.scalings.front().scale, x.name, warnings);
}

/// A model with one output takes the class numbers of one-hot rows as its target.
bool takes_one_hot(const Preprocessing& how) { return how.classifies() || how.outputs == 1; }

/// Lays out the samples as the model takes them. If its shape is not known yet, they decide it.
void arrange(Array& x, const DataRequest& request, Preprocessing& how) {
  if (how.image.axes() > 0 || (request.as_images && !request.preprocessing)) {
    how.image = arrange_images(x, how.image, request);
  } else if (how.sample.axes() > 0) {
    arrange_as(x, how);
  } else if (x.values.shape()[1] == how.inputs) {
    how.sample = sample_shape(x);
    how.from_pictures = x.has_channels_last;
  }
}

/// Reads one split into the data's `test`.
void read_split(const ArraySet& set, Split split, const DataRequest& request, bool with_targets,
                Data& data) {
  Preprocessing& how = data.preprocessing;
  // With no preprocessing the dtype decides, so that no sample's prediction depends on the others.
  const bool has_model = with_targets || request.preprocessing;
  Array x = read_x(set, split, request, how, has_model);
  if (!has_model) {
    const bool are_pixels = x.values.dtype() == DType::uint8 || !set.pictures(split).empty();
    how.inputs = x.values.shape()[1];
    how.scalings = {{0, are_pixels ? 255.0 : 1.0}};
  }
  arrange(x, request, how);
  check_range(how, x, data.warnings);
  const TargetTable y = with_targets ? read_y(set, split, x, takes_one_hot(how)) : TargetTable();
  data.test.inputs = encode_inputs(how, std::move(x.values), x.name);
  if (with_targets) data.test.targets = encode_targets(how, y, y.columns, all_rows(y.size()));
}

}  // namespace

void read_array_data(const DataRequest& request, Data& data) {
  Preprocessing& how = data.preprocessing;
  const ArraySet set(request.path, data.warnings);
  if (!request.preprocessing) set.check_is_not_wrapped();
  const Split split = set.first_of({Split::train, Split::unnamed});
  const bool are_pictures = !set.pictures(split).empty();
  if (request.image_size && !are_pictures && !request.as_images)
    bad_input("DataRequest::image_size needs DataRequest::as_images, since {} holds arrays",
              request.path);
  const bool may_classify =
      request.preprocessing ? takes_one_hot(how) : request.classifies.value_or(true);
  Array x = read_x(set, split, request, how);
  const TargetTable y = read_y(set, split, x, may_classify);
  // Test inputs with no labels are not for scoring, but MNIST's four files belong together.
  const bool has_test = request.test_path || set.has(Split::test, Content::targets) ||
                        (set.is_idx() && set.has(Split::test, Content::inputs));
  RowList training = all_rows(x.items());
  const RowList held = has_test ? RowList() : hold_out(training, request.seed, x.name);

  if (!request.preprocessing) how.inputs = x.values.shape()[1];
  arrange(x, request, how);
  if (!has_test && (!set.other_arrays().empty() || set.has(Split::test, Content::inputs))) {
    const std::string unused =
        fmt::format("; not used: {}. To test on a pair of arrays, name them x_test and y_test",
                    list_some(set.other_arrays()));
    data.warnings.push_back(
        fmt::format("{} has no {}, so a tenth is held out{}", request.path,
                    are_pictures ? "test pictures with classes" : "x_test with a y_test",
                    set.other_arrays().empty() ? "" : unused));
  }
  if (!request.preprocessing) {
    how.scalings = fit_scalings(x.values, training, request.as_images || are_pictures);
    fit_targets(
        how, y, y.columns, all_rows(x.items()), training,
        set.is_idx() || are_pictures || y.one_hot_classes > 0 ? may_classify : request.classifies);
    if (y.one_hot_classes > 0) {  // Each column is a class, even one that has no sample here.
      how.outputs = y.one_hot_classes;
      how.labels.clear();
      for (const std::int64_t label : all_rows(y.one_hot_classes))
        how.labels.push_back(std::to_string(label));
    }
    if (!how.classifies()) how.target = "y";
  } else {
    check_range(how, x, data.warnings);
  }
  const auto encode = [&](Tensor inputs, const RowList& rows) {
    return Samples{encode_inputs(how, std::move(inputs), x.name),
                   encode_targets(how, y, y.columns, rows)};
  };
  if (!has_test) {
    data.test = encode(rows_of(x.values, held), held);
    x.values = rows_of(x.values, training);
  }
  data.train = encode(std::move(x.values), training);
  if (has_test && !request.test_path) read_split(set, Split::test, request, true, data);
}

void read_array_inputs(const DataRequest& request, bool with_targets, Data& data) {
  const ArraySet set(request.path, data.warnings);
  const Split split = set.first_of({Split::test, Split::unnamed, Split::train});
  data.files.assign(set.pictures(split).begin(), set.pictures(split).end());
  read_split(set, split, request, with_targets, data);
}

}  // namespace lockstep::detail

#include <algorithm>
#include <array>

#include "base/json.h"
#include "data/tables/samples.h"

namespace lockstep {
namespace {

using namespace detail;
using nlohmann::json;

constexpr std::array<std::string_view, 4> role_names{"number", "category", "ignored", "target"};

void require(bool holds, const char* problem) {
  if (!holds) bad_input("{}", problem);
}

Scaling scaling_from(const json& mean, const json& scale) {
  const Scaling scaling{mean, scale};
  require(scaling.scale > 0, "a scale is not above 0");
  return scaling;
}

void add_scalings(json& all, const std::string& prefix, const std::vector<Scaling>& scalings) {
  for (const Scaling& scaling : scalings) {
    all[prefix + "mean"].push_back(scaling.mean);
    all[prefix + "scale"].push_back(scaling.scale);
  }
}

std::vector<Scaling> scalings_from(const json& all, const std::string& prefix) {
  std::vector<Scaling> scalings(all.at(prefix + "mean").size());
  for (std::size_t i = 0; i < scalings.size(); ++i)
    scalings[i] = scaling_from(all.at(prefix + "mean").at(i), all.at(prefix + "scale").at(i));
  return scalings;
}

json json_of(const Field& field) {
  json entry{{"name", field.name}, {"role", role_names.at(static_cast<std::size_t>(field.role))}};
  if (field.role == Role::number)
    entry.update({{"mean", field.scaling.mean}, {"scale", field.scaling.scale}});
  if (field.role == Role::category) entry["categories"] = field.categories;
  return entry;
}

Field field_from(const json& entry) {
  const auto role = std::ranges::find(role_names, entry.at("role").get<std::string>());
  require(role != role_names.end(), "a column has an unknown role");
  Field field{entry.at("name"), static_cast<Role>(role - role_names.begin())};
  if (field.role == Role::number) field.scaling = scaling_from(entry.at("mean"), entry.at("scale"));
  if (field.role == Role::category) field.categories = entry.at("categories");
  return field;
}

/// It has no axes if the key is absent.
Shape shape_from(const json& all, const char* key, std::int64_t inputs) {
  const auto lengths = all.value(key, std::vector<std::int64_t>());
  for (const std::int64_t length : lengths)
    inputs = length > 0 && inputs % length == 0 ? inputs / length : 0;
  if (!lengths.empty() && (inputs != 1 || lengths.size() >= Shape::max_axes))
    bad_input("its {} does not fit its inputs", key);
  return Shape(lengths);
}

std::string describe_target(const Preprocessing& how) {
  const std::string target = how.fields.empty() ? "" : " of " + quote(how.target);
  if (!how.classifies() && how.target_scalings.size() != 1)
    return fmt::format("regression of {} values", how.outputs);
  if (!how.classifies())
    return fmt::format("regression{}, mean {:.4g}", target, how.target_scalings.front().mean);
  return fmt::format("classification{} into {} classes: {}", target, how.labels.size(),
                     list_some(how.labels, 4));
}

std::string describe_inputs(const Preprocessing& how) {
  const auto pixel = std::ranges::find(how.fields, Role::number, &Field::role);
  if (how.image.axes() > 0 && pixel != how.fields.end())
    return fmt::format("inputs divided by {:g}", pixel->scaling.scale);
  const auto count = [&](Role role) { return std::ranges::count(how.fields, role, &Field::role); };
  if (!how.fields.empty()) {
    return fmt::format("columns: {} standardised, {} one-hot, {} left out", count(Role::number),
                       count(Role::category), count(Role::ignored));
  }
  const Scaling first = how.scalings.empty() ? Scaling{} : how.scalings.front();
  if (how.scalings.size() > 1 || first.mean != 0) return "inputs standardised";
  return first.scale == 1 ? "inputs taken as they are"
                          : fmt::format("inputs divided by {:g}", first.scale);
}

}  // namespace

std::string Preprocessing::describe() const {
  const std::string images = image.axes() == 0
                                 ? ""
                                 : fmt::format("images of {} x {} with {} channel{} | ", image[0],
                                               image[1], image[2], image[2] == 1 ? "" : "s");
  return describe_target(*this) + " | " + images + describe_inputs(*this);
}

std::string Preprocessing::to_json() const {
  json all{{"task", classifies() ? "classification" : "regression"},
           {"target", target},
           {"inputs", inputs},
           {"outputs", outputs}};
  if (classifies()) all["labels"] = labels;
  add_scalings(all, "target_", target_scalings);
  if (!fields.empty()) all["decodes_each_cell"] = read_as != Release::current;
  if (read_as == Release::first) all["first_release"] = true;
  for (const Field& field : fields) all["columns"].push_back(json_of(field));
  if (!fields.empty()) all["fills_missing"] = fills_missing;
  add_scalings(all, "", scalings);
  if (image.axes() > 0) all["image"] = std::vector(image.begin(), image.end());
  if (sample.axes() > 0) all["sample"] = std::vector(sample.begin(), sample.end());
  if (from_pictures) all["from_pictures"] = true;
  return all.dump();
}

Preprocessing Preprocessing::from_json(const std::string& text) try {
  const json all = parse_json(text, "the JSON");
  Preprocessing how{
      .target = all.at("target"), .inputs = all.at("inputs"), .outputs = all.at("outputs")};
  if (all.at("task") == "classification") {
    how.labels = all.at("labels");
    require(how.classifies() && std::ssize(how.labels) == how.outputs,
            "there is not a label for each output");
  } else {
    require(all.at("task") == "regression", "its task is unknown");
    how.target_scalings = scalings_from(all, "target_");
    require(std::ssize(how.target_scalings) == how.outputs, "there is not a scale for each output");
  }
  if (all.contains("columns")) {
    std::int64_t inputs = 0;
    for (const json& entry : all.at("columns"))
      inputs += how.fields.emplace_back(field_from(entry)).inputs();
    how.fills_missing = all.at("fills_missing");
    if (all.value("decodes_each_cell", true)) how.read_as = Release::second;
    require(inputs == how.inputs && inputs > 0, "its columns do not add up to its inputs");
    require(std::ranges::count(how.fields, Role::target, &Field::role) == 1 &&
                (how.classifies() || how.outputs == 1),
            "it does not have one target");
  } else {
    how.scalings = scalings_from(all, "");
    require(how.scalings.size() == 1 || std::ssize(how.scalings) == how.inputs,
            "there is not a scale for each input");
  }
  if (all.value("first_release", false)) how.read_as = Release::first;
  how.image = shape_from(all, "image", how.inputs);
  how.sample = shape_from(all, "sample", how.inputs);
  how.from_pictures = all.value("from_pictures", false);
  require(
      !all.contains("image") || (how.image.axes() == 3 &&
                                 std::ranges::count(how.fields, Role::category, &Field::role) == 0),
      "its image does not fit its inputs");
  return how;
} catch (const json::exception& error) {
  bad_input("{}", error.what());
}

}  // namespace lockstep

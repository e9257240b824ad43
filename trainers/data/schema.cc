#include "trainers/data/schema.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>

#include <nlohmann/json.hpp>

namespace lockstep::detail {
namespace {

using nlohmann::json;

constexpr std::array<std::string_view, 4> role_names{"number", "category", "ignored", "target"};

void require(bool holds, const char* problem) {
  if (!holds) throw std::invalid_argument(problem);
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
  if (field.role == Field::Role::number)
    entry.update({{"mean", field.scaling.mean}, {"scale", field.scaling.scale}});
  if (field.role == Field::Role::category) entry["categories"] = field.categories;
  return entry;
}

Field field_from(const json& entry) {
  const auto role = std::ranges::find(role_names, entry.at("role").get<std::string>());
  require(role != role_names.end(), "a column has an unknown role");
  Field field{entry.at("name"), static_cast<Field::Role>(role - role_names.begin())};
  if (field.role == Field::Role::number)
    field.scaling = scaling_from(entry.at("mean"), entry.at("scale"));
  if (field.role == Field::Role::category) field.categories = entry.at("categories");
  return field;
}

}  // namespace

void Spread::add(double x) {
  const double step = x - mean_;
  mean_ += step / static_cast<double>(++count_);
  squares_ += step * (x - mean_);
}

Scaling Spread::scaling() const {
  return {mean_, squares_ > 0 ? std::sqrt(squares_ / static_cast<double>(count_)) : 1};
}

std::string to_json(const Schema& schema) {
  json all{{"task", schema.classifies() ? "classification" : "regression"},
           {"target", schema.target},
           {"inputs", schema.inputs},
           {"outputs", schema.outputs}};
  if (schema.classifies()) all["labels"] = schema.labels;
  add_scalings(all, "target_", schema.target_scalings);
  for (const Field& field : schema.fields) all["columns"].push_back(json_of(field));
  if (!schema.fields.empty()) all["fills_missing"] = schema.fills_missing;
  add_scalings(all, "", schema.scalings);
  return all.dump();
}

Schema schema_from_json(const std::string& text) try {
  const json all = json::parse(text);
  Schema schema{
      .target = all.at("target"), .inputs = all.at("inputs"), .outputs = all.at("outputs")};
  if (all.at("task") == "classification") {
    schema.labels = all.at("labels");
    require(schema.classifies() && std::ssize(schema.labels) == schema.outputs,
            "there is not a label for each output");
  } else {
    require(all.at("task") == "regression", "its task is unknown");
    schema.target_scalings = scalings_from(all, "target_");
    require(std::ssize(schema.target_scalings) == schema.outputs,
            "there is not a scale for each output");
  }
  if (all.contains("columns")) {
    std::int64_t inputs = 0;
    for (const json& entry : all.at("columns"))
      inputs += schema.fields.emplace_back(field_from(entry)).inputs();
    schema.fills_missing = all.at("fills_missing");
    require(inputs == schema.inputs && inputs > 0, "its columns do not add up to its inputs");
    require(std::ranges::count(schema.fields, Field::Role::target, &Field::role) == 1 &&
                (schema.classifies() || schema.outputs == 1),
            "it does not have one target");
  } else {
    schema.scalings = scalings_from(all, "");
    require(schema.scalings.size() == 1 || std::ssize(schema.scalings) == schema.inputs,
            "there is not a scale for each input");
  }
  return schema;
} catch (const json::exception& error) {
  throw std::invalid_argument(error.what());
}

}  // namespace lockstep::detail

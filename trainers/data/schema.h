// How a user's values become a model's inputs, and its outputs a user's values again.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace lockstep::detail {

/// A value x becomes (x - mean) / scale.
struct Scaling {
  double mean = 0;
  double scale = 1;

  float apply(double x) const { return static_cast<float>((x - mean) / scale); }
  double undo(double z) const { return (z * scale) + mean; }
};

/// Finds the Scaling to mean 0 and variance 1, by Welford's method. A constant keeps a scale of 1.
class Spread {
 public:
  void add(double x);
  std::int64_t count() const { return count_; }
  Scaling scaling() const;

 private:
  std::int64_t count_ = 0;
  double mean_ = 0;
  double squares_ = 0;
};

/// A column of the table that a model was trained on.
struct Field {
  enum class Role : std::uint8_t { number, category, ignored, target };

  std::string name;
  Role role = Role::number;
  Scaling scaling;                      ///< Of a number, which is one input.
  std::vector<std::string> categories;  ///< Each is one input, of 0 or 1.

  std::int64_t inputs() const { return role == Role::number ? 1 : std::ssize(categories); }
};

struct Schema {
  std::string target = "label";
  std::vector<std::string> labels;       ///< By class. With none, the task is regression.
  std::vector<Scaling> target_scalings;  ///< Of a regression, by output.
  std::int64_t inputs = 0;
  std::int64_t outputs = 0;

  std::vector<Field> fields;  ///< For a table, in its file's order.
  bool fills_missing = false;
  std::vector<Scaling> scalings;  ///< For arrays: one for all inputs, or one for each.

  bool classifies() const { return !labels.empty(); }

  /// The unit of a regression's error. Several outputs have none in common, and so stay
  /// standardised.
  double error_unit() const {
    return target_scalings.size() == 1 ? target_scalings.front().scale : 1;
  }
};

std::string to_json(const Schema& schema);

/// Throws std::invalid_argument unless `text` is a consistent schema.
Schema schema_from_json(const std::string& text);

}  // namespace lockstep::detail

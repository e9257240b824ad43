#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <lockstep/base/shape.h>

namespace lockstep {

namespace detail {
/// The release by whose rules files are read, so that what an older one stored keeps its results.
///
/// - Both older releases guessed the encoding of each cell of a table by itself. Their models may
///   know a column or a category only by the name that this gave it.
/// - The first also took repeated headers, comments and totals for samples, knew no aligned
///   columns, and rounded arrays to float32 before it scaled them. Only its resumed runs do so.
enum class Release : std::uint8_t { first, second, current };
}  // namespace detail

/// How a user's values become a model's inputs, and how its outputs become a user's values again.
/// `read_data` fits one to the training samples, and a model file keeps it.
struct Preprocessing {
  /// A value x becomes (x - mean) / scale.
  struct Scaling {
    double mean = 0;
    double scale = 1;

    float apply(double x) const { return static_cast<float>((x - mean) / scale); }
    double undo(double z) const { return (z * scale) + mean; }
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

  std::string target = "label";          ///< The name of what is predicted.
  std::vector<std::string> labels;       ///< By class. With none, the task is regression.
  std::vector<Scaling> target_scalings;  ///< Of a regression, by output.
  std::int64_t inputs = 0;               ///< How many the model must take.
  std::int64_t outputs = 0;              ///< How many it must give.

  std::vector<Field> fields;  ///< For a table, in its file's order.
  bool fills_missing = false;
  std::vector<Scaling> scalings;  ///< For arrays: one for all inputs, or one for each.

  /// [height, width, channels], if the model takes images and not rows. Otherwise it has no axes.
  Shape image{};

  /// If the model takes rows of arrays, this is the shape that a training sample had before it was
  /// flattened. Otherwise, or if a model file does not say, it has no axes.
  Shape sample{};
  bool from_pictures = false;  ///< If so, that shape has the channels last.

  detail::Release read_as = detail::Release::current;  ///< Only Lockstep sets this.

  bool classifies() const { return !labels.empty(); }

  /// One line for a person: the task, and what is done to the inputs.
  std::string describe() const;

  /// The form that files keep. `from_json` throws an Error of kind `input` if the text is not a
  /// consistent Preprocessing.
  std::string to_json() const;
  static Preprocessing from_json(const std::string& text);
};

}  // namespace lockstep

#include "programs/trainer/flag_names.h"

#include <cctype>
#include <string_view>
#include <utility>

#include <lockstep/base/error.h>

namespace lockstep::program {
namespace {

/// A phrase comes before any shorter one that it starts with.
constexpr std::pair<std::string_view, std::string_view> flags_of_options[] = {
    {"DataRequest::as_images", "--model cnn"},
    {"DataRequest::categorical", "--categorical"},
    {"DataRequest::classifies = false", "--task regression"},
    {"DataRequest::classifies = true", "--task classification"},
    {"DataRequest::has_header = false", "--header no"},
    {"DataRequest::has_header", "--header"},
    {"DataRequest::ignored", "--ignore"},
    {"DataRequest::image_size", "--image-size"},
    {"DataRequest::missing", "--missing"},
    {"DataRequest::target", "--target"},
    {"DataRequest::test_path", "--test-data"},

    {"TextRequest::context", "--context"},
    {"TextRequest::test_path", "--test-data"},
    {"TextRequest::text_field", "--text-field"},

    {"TrainerOptions::max_steps", "--steps"},
    {"TrainerOptions::patience", "--patience"},
    {"TrainingRunOptions::checkpoint_every", "--checkpoint-every"},
    {"TrainingRunOptions::folder", "--out"},
    {"TrainingRunOptions::resume", "--resume"}};

/// Whether the `length` bytes from `at` stand alone. A user's own text does not: a message puts a
/// column or a label in quotes, and a name in a path has a slash or a dot beside it.
bool stands_alone(const std::string& message, std::size_t at, std::size_t length) {
  const auto is_in_word = [&](std::size_t i) {
    return i < message.size() &&
           (std::isalnum(static_cast<unsigned char>(message[i])) != 0 || message[i] == '_');
  };
  const std::size_t end = at + length;
  const bool goes_on =
      is_in_word(end) || message[end] == '/' || (message[end] == '.' && is_in_word(end + 1));
  return !goes_on &&
         (at == 0 || std::string_view(" (\n").find(message[at - 1]) != std::string::npos);
}

}  // namespace

std::string with_flags(std::string message) {
  for (const auto& [option, flag] : flags_of_options) {
    for (std::size_t at = 0; (at = message.find(option, at)) != std::string::npos; ++at) {
      if (!stands_alone(message, at, option.size())) continue;
      const bool has_value = message.compare(at + option.size(), 3, " = ") == 0;
      message.replace(at, option.size() + (has_value ? 2 : 0), flag);
    }
  }
  return message;
}

void warn(const std::vector<std::string>& warnings) {
  for (const std::string& warning : warnings) print_warning(with_flags(warning));
}

}  // namespace lockstep::program

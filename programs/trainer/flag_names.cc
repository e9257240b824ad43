#include "programs/trainer/flag_names.h"

#include <string_view>
#include <utility>

namespace lockstep::program {
namespace {

/// A phrase comes before any shorter one that it starts with.
constexpr std::pair<std::string_view, std::string_view> flags_of_options[] = {
    {"DataRequest::as_images", "--model cnn"},
    {"DataRequest::categorical", "--categorical"},
    {"DataRequest::classifies = false", "--task regression"},
    {"DataRequest::classifies = true", "--task classification"},
    {"DataRequest::classifies", "--task"},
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

}  // namespace

std::string with_flags(std::string message) {
  for (const auto& [option, flag] : flags_of_options) {
    for (std::size_t at = 0; (at = message.find(option, at)) != std::string::npos;) {
      const bool has_value = message.compare(at + option.size(), 3, " = ") == 0;
      message.replace(at, option.size() + (has_value ? 2 : 0), flag);
    }
  }
  return message;
}

}  // namespace lockstep::program

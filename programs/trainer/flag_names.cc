#include "programs/trainer/flag_names.h"

#include <cctype>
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

    {"load it with lockstep::read_model", "load it with --init"},
    {"nn::Dropout(0.2)", "--dropout 0.2"},
    {"nn::Model::device", "--device"},
    {"nn::Slices::count", "--slices"},
    {"Give its Linears more nn::Slices",
     "Begin a new run of a GPT or a Llama with more --slices, each of which needs a head of keys"},
    {"nn::Schedule::decay", "--schedule"},
    {"nn::Schedule::floor", "--final-lr"},
    {"nn::Schedule::peak", "--lr"},
    {"nn::Schedule::warmup_steps", "--warmup-steps"},
    {"TrainerOptions::batch_size", "--batch-size"},
    {"TrainerOptions::clip_norm", "--clip-norm"},
    {"TrainerOptions::epochs", "--epochs"},
    {"TrainerOptions::max_steps", "--steps"},
    {"TrainerOptions::micro_batches", "--micro-batches"},
    {"TrainerOptions::patience", "--patience"},
    {"TrainerOptions::pipeline_parallel", "--pipeline-parallel"},
    {"TrainerOptions::random_batches_per_epoch", "the number of steps in an epoch"},
    {"TrainerOptions::seed", "--seed"},
    {"TrainerOptions::sum_order", "--sum-order"},
    {"TrainerOptions::sync", "--sync"},
    {"TrainerOptions::tensor_parallel", "--tensor-parallel"},
    {"TrainerOptions::total_steps", "--total-steps"},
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

}  // namespace lockstep::program

// What the lessons on large models share: a text, two models, and a run of the Trainer that is
// measured.
#pragma once

#include <malloc.h>

#include <cmath>
#include <fstream>

#include "lesson.h"

namespace lesson {

inline const Flag text_flag{"--text", "Learn from this text, and not from Debian's fortunes.",
                            "FILE"};

/// The tokens in each sample. A token is one character.
inline constexpr std::int64_t context = 32;

inline lockstep::TextData read_text(const std::map<std::string, std::string>& flags) {
  const std::string path =
      flags.contains("--text") ? flags.at("--text") : "/usr/share/games/fortunes/songs-poems";
  return lockstep::read_text({.path = path, .context = context});
}

/// It has about three million weights, which is small enough for a step to take a moment.
inline lockstep::nn::LlamaConfig llama_for(const lockstep::TextData& text) {
  return lockstep::nn::LlamaConfig{
      .vocabulary = text.vocabulary, .width = 128, .layers = 16, .heads = 4, .tied = false}
      .completed();
}

/// A GPT's block. Both its halves are cut as in lesson 11, into one slice for each head.
inline lockstep::nn::Sequential make_block(std::int64_t width) {
  namespace nn = lockstep::nn;
  constexpr int heads = 4;
  const nn::Slices whole_heads{.count = heads, .unit = width / heads};
  // The first layer gives all queries, then all keys, then all values. A slice needs its own head's
  // part of each of those three sections.
  const nn::Slices three_sections{.count = heads, .unit = width / heads, .sections = 3};
  nn::Sequential attention(
      nn::LayerNorm(width), nn::Linear(width, 3 * width, {.output_slices = three_sections}),
      nn::CausalAttention(heads), nn::Linear(width, width, {.input_slices = whole_heads}));
  nn::Sequential mlp(nn::LayerNorm(width), nn::Linear(width, 4 * width, {.output_slices = {heads}}),
                     nn::GELU(), nn::Linear(4 * width, width, {.input_slices = {heads}}));
  return nn::Sequential(nn::Residual(std::move(attention)), nn::Residual(std::move(mlp)));
}

/// The memory that Linux has given to this process for its data. If several processes share a
/// page, each is charged its part.
inline double megabytes_in_use() {
  malloc_trim(0);  // Gives back what has been freed.
  std::ifstream figures("/proc/self/smaps_rollup");
  double kibibytes = 0;
  for (std::string name, value; figures >> name;) {
    if ((name == "Pss_Anon:" || name == "Pss_Shmem:") && figures >> value)
      kibibytes += std::stod(value);
  }
  return kibibytes * 1024 / 1e6;
}

/// How a run went on this rank.
struct Run {
  lockstep::nn::Model model;
  std::string digest;
  double first_loss = 0;
  double last_loss = 0;
  double megabytes = 0;       ///< What the run held. A step after the first allocates none.
  double seconds = HUGE_VAL;  ///< Of the quickest step.

  // Of the last step's calls:
  double megabytes_sent = 0;
  std::int64_t all_gathers = 0;
  std::vector<int> peers;  ///< The other ranks that took part in them.
};

/// Trains for that many steps. The `options` choose the batch and the layout.
inline Run train(const lockstep::Group& group, lockstep::nn::Sequential layers,
                 const lockstep::TextData& text, int step_count, lockstep::TrainerOptions options) {
  options.total_steps = options.random_batches_per_epoch = step_count;
  options.learning_rate = {.peak = 0.001, .warmup_steps = step_count / 5};

  group.barrier();
  const double megabytes_before = megabytes_in_use();
  Run run{lockstep::nn::Model(std::move(layers), 0, group.device())};
  const lockstep::nn::CrossEntropy loss;
  lockstep::nn::AdamW optimizer;
  lockstep::Trainer trainer(group, run.model, loss, optimizer, text.train, options);
  for (int step = 0; step < step_count; ++step) {
    const lockstep::CallLog log(group);
    const auto start = Clock::now();
    run.last_loss = trainer.step().batch_loss;
    run.seconds = std::min(run.seconds, lockstep::Seconds(Clock::now() - start).count());
    if (step == 0) run.first_loss = run.last_loss;
    run.all_gathers = log.count("all_gather");
    run.peers = log.peers();
    run.megabytes_sent = static_cast<double>(log.bytes_sent()) / 1e6;
  }
  run.megabytes = megabytes_in_use() - megabytes_before;
  run.digest = trainer.digest();
  return run;
}

}  // namespace lesson

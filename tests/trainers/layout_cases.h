// Models, runs and layouts that a seed draws. Every layout must give the bits of one rank.
#pragma once

#include <numeric>
#include <random>

#include <fmt/format.h>

#include <lockstep/lockstep.h>

#include "tests/nn/layer_cases.h"
#include "tests/support/expect.h"

namespace lockstep::testing {

/// Attention as a user would write it out, with three slices of its five heads.
class OwnAttention : public nn::Module {
 public:
  nn::Value forward(nn::Value x) const override {
    const nn::Value parts = in_(x).unflatten(2, 2).unflatten(3, 5).transpose(1, 3);
    const nn::Value keys = parts.select(2, 0);
    const nn::Value scores =
        matmul(keys, keys.transpose(2, 3)) / static_cast<float>(keys.length(1));
    const nn::Value mixed = matmul(dropout_(softmax(scores)), parts.select(2, 1));
    const nn::Value noise = normal_like(mixed);
    return out_((mixed + 0.1F * noise).transpose(1, 2).flatten(2));
  }

 private:
  const nn::Layer& in_ = add_child("in", nn::Linear(6, 20, {.output_slices = {3, 2, 2}}));
  const nn::Layer& dropout_ = add_child("dropout", nn::Dropout(0.1F));
  const nn::Layer& out_ = add_child("out", nn::Linear(10, 6, {.input_slices = {3, 2}}));
};

/// It has what the built-in models lack: a parameter outside its blocks, a block and a Dropout that
/// it uses twice, a layer that only training uses, one that is never used, one that returns its
/// input, a temporary one, and an initializer of its own.
class OwnModel : public nn::Module {
 public:
  nn::Value forward(nn::Value tokens) const override {
    const nn::Value is_early = detach(tokens).unflatten(1, tokens.length(1)) < 3;
    nn::Value x = dropout_(embedding_(tokens) + offset_);
    x += twice_(x);
    if (is_training()) x = dropout_(x);
    x += attention_(norm_(x));
    x += narrow_(nn::GELU()(wide_(nothing_(x))));
    x += twice_(x);
    return scores_(dropout_(x * offset_ + is_early));
  }

 private:
  static void ramp(const View& out, const RandomStream& /*random*/) {
    std::iota(out.data<float>(), out.data<float>() + out.elements(), -30.0F);
    out /= 100;
  }

  const nn::Embedding& embedding_ = add_child("embedding", nn::Embedding(11, 6));
  const nn::Parameter& offset_ = add_parameter("offset", {6}, nn::init::uniform(0.5F, 1));
  const nn::Layer& dropout_ = add_child("dropout", nn::Dropout(0.1F));
  const nn::Layer& narrow_ = add_child("narrow", nn::Linear(23, 6, {.input_slices = {11}}));
  const nn::Layer& twice_ = add_child("twice", nn::Sequential(nn::Linear(6, 6), nn::Tanh()));
  const nn::Layer& nothing_ = add_child("nothing", nn::Sequential());
  const nn::Layer& unused_ = add_child("unused", nn::Linear(3, 3));
  const nn::Layer& norm_ = add_child("norm", nn::LayerNorm(6));
  const nn::Layer& attention_ = add_child("attention", OwnAttention());
  const nn::Layer& wide_ =
      add_child("wide", nn::Linear(6, 23, {.initial_weight = ramp, .output_slices = {11}}));
  const nn::Layer& scores_ = add_child("scores", nn::Linear(embedding_.weight()));
};

class LayoutCase {
 public:
  /// `most_ranks` is at least 2.
  LayoutCase(std::uint32_t seed, int most_ranks) : seed_(seed), random_(seed) {
    draw_model();
    options_ = {.batch_size = draw(1, 14),
                .micro_batches = draw(1, 10),
                .epochs = 3,
                .learning_rate = {0.01},
                .clip_norm = draw(0, 2) == 0 ? std::nullopt : std::optional(0.2F),
                .seed = seed};
    if (draw(0, 4) == 0) options_.patience = 1;
    if (!options_.patience) options_.max_steps = 5;
    is_padded_ = draw(0, 3) == 0;
    for (Split& split : splits_) split = draw_split(most_ranks);
  }

  /// Trains a little in one layout, and goes on from that state in another.
  void check(const std::string& backend, Device device) const {
    SCOPED_TRACE(fmt::format("seed {}, on {}: {}, then {}", seed_, backend, splits_[0].describe(),
                             splits_[1].describe()));
    on_ranks(std::max(splits_[0].ranks, splits_[1].ranks),
             [&](Group& world) {
               TrainerState state;
               train(world, splits_[0], device, [&](Trainer& trainer) {
                 for (int step = 0; step < 2; ++step) trainer.step();
                 state = trainer.state();
               });
               state = shared_with_all(world, std::move(state));
               std::string found;
               train(world, splits_[1], device, [&](Trainer& trainer) {
                 trainer.restore(state);
                 found = outcome_of(trainer);
               });
               train(world, {}, Device::cpu,
                     [&](Trainer& trainer) { EXPECT_EQ(found, outcome_of(trainer)); });
             },
             {.job = {.backend = backend}, .deadline = Seconds(240)});
  }

 private:
  struct Split {
    int ranks = 1;
    int tensor = 1;
    int stages = 1;
    std::string sync = "master-worker";
    bool recompute = false;
    bool verify = false;

    std::string describe() const {
      return fmt::format("{} ranks, {} for slices, {} stages, {}", ranks, tensor, stages, sync);
    }
  };

  int draw(int least, int most) { return least + static_cast<int>(random_() % (most - least + 1)); }

  void draw_model() {
    const int layers = draw(1, 4);
    const int kv_heads = draw(1, 5);
    const float dropout = draw(0, 1) == 0 ? 0 : 0.2F;
    most_tensor_ = draw(0, 1) == 0 ? kv_heads : draw(1, kv_heads);
    most_stages_ = layers + 2;
    if (seed_ % 3 == 0) {
      const nn::GPTConfig config{.vocabulary = 11,
                                 .context = 5,
                                 .width = 6L * kv_heads,
                                 .layers = layers,
                                 .heads = kv_heads,
                                 .dropout = dropout,
                                 .slices = most_tensor_};
      make_ = [config] { return std::make_unique<nn::Sequential>(nn::make_gpt(config)); };
    } else if (seed_ % 3 == 1) {
      const nn::LlamaConfig config{.vocabulary = 11,
                                   .width = draw(5, 30),
                                   .layers = layers,
                                   .heads = std::int64_t{kv_heads} * draw(1, 3),
                                   .kv_heads = kv_heads,
                                   .head_width = 4,
                                   .hidden = draw(5, 300),
                                   .tied = draw(0, 1) == 0,
                                   .dropout = dropout,
                                   .slices = most_tensor_};
      make_ = [config] { return std::make_unique<nn::Sequential>(nn::make_llama(config)); };
    } else {
      make_ = [] { return std::make_unique<OwnModel>(); };
      most_tensor_ = 3;
      most_stages_ = 6;
    }
  }

  Split draw_split(int most_ranks) {
    Split split;
    split.tensor = draw(1, std::min(most_tensor_, most_ranks));
    split.stages = draw(1, std::min(most_stages_, most_ranks / split.tensor));
    if (draw(0, 2) == 0) (draw(0, 1) == 0 ? split.tensor : split.stages) = 1;
    const int each = split.tensor * split.stages;
    split.ranks = each * draw(1, most_ranks / each);
    split.sync = draw(0, 1) == 0 ? "fully-sharded" : sync_strategies().at(draw(0, 2));
    split.recompute = draw(0, 2) == 0;
    split.verify = draw(0, 4) == 0;
    return split;
  }

  static TensorDataset samples(std::int64_t count, bool is_padded) {
    const Tensor tokens = random_tokens({count, 6}, 11);
    Tensor targets = clone(tokens.slice(1, 1, 6));
    for (std::int64_t i = 0; i < count && is_padded; ++i)
      fill(targets.select(0, i).slice(0, 1 + (i % 5), 5), -100);
    return TensorDataset::of_tokens(clone(tokens.slice(1, 0, 5)), std::move(targets));
  }

  /// The first ranks of the world make a Trainer, and `use` it.
  void train(const Group& world, const Split& split, Device device,
             const std::function<void(Trainer&)>& use) const {
    if (world.rank() >= split.ranks) return;
    std::vector<int> members(split.ranks);
    std::iota(members.begin(), members.end(), 0);
    nn::Model model(make_(), seed_, device);
    nn::AdamW optimizer({.weight_decay = 0.5}, nn::NoDecay::of_vectors(model));
    const nn::CrossEntropy loss({.ignore = is_padded_ ? std::optional(-100) : std::nullopt});
    const TensorDataset data = samples(19, is_padded_);
    TrainerOptions options = options_;
    options.sync = split.sync;
    options.recompute = split.recompute;
    options.verify = split.verify;
    options.tensor_parallel = split.tensor;
    options.pipeline_parallel = split.stages;
    Trainer trainer(world.subgroup(members), model, loss, optimizer, data, options);
    use(trainer);
  }

  std::string outcome_of(Trainer& trainer) const {
    const TensorDataset test = samples(9, is_padded_);
    const Progress end = trainer.fit(&test);
    return fmt::format("{} after {} steps, with losses {} and {}", trainer.digest(), end.steps,
                       end.epoch_loss, end.test.value_or(Evaluation{}).loss);
  }

  /// The second layout may have ranks that the first lacks.
  TrainerState shared_with_all(const Group& world, TrainerState state) const {
    std::array<std::int64_t, 3> counts{state.weights.elements(), state.steps, state.best_step};
    std::array<double, 2> losses{state.epoch_loss_sum, state.best_loss};
    world.broadcast(counts, 0);
    world.broadcast(losses, 0);
    std::tie(std::ignore, state.steps, state.best_step) = std::tuple_cat(counts);
    std::tie(state.epoch_loss_sum, state.best_loss) = std::tuple_cat(losses);
    state.was_interrupted = true;  // So that an epoch which has just ended is judged.
    for (Tensor* array : {&state.weights, &state.optimizer["mean"], &state.optimizer["mean_square"],
                          &state.best_weights}) {
      if (array == &state.best_weights && !options_.patience) break;
      if (world.rank() > 0) *array = Tensor::empty({counts[0]});
      world.broadcast(*array, 0);
    }
    return state;
  }

  std::uint32_t seed_;
  std::mt19937 random_;
  std::function<std::unique_ptr<nn::Layer>()> make_;
  int most_tensor_ = 1;
  int most_stages_ = 1;
  TrainerOptions options_;
  bool is_padded_ = false;
  std::array<Split, 2> splits_;
};

}  // namespace lockstep::testing

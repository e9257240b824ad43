#include "tests/digests/cases.h"

#include <algorithm>

#include <lockstep/base/range.h>
#include <lockstep/data/dataset.h>
#include <lockstep/nn/generate.h>
#include <lockstep/nn/image_layers.h>
#include <lockstep/nn/loss.h>
#include <lockstep/nn/model.h>
#include <lockstep/nn/models.h>
#include <lockstep/nn/optimizer.h>

namespace lockstep::testing {
namespace {

static_assert(arithmetic_version == 1, "pin the new version's digests here");

struct Recipe {
  std::int64_t batch_size;
  std::int64_t micro_batches;
  std::int64_t epochs;
  nn::Schedule schedule;
  float clip_norm = 0;
};

std::string train_in_place(nn::Model& model, const nn::Loss& loss, nn::Optimizer& optimizer,
                           const Dataset& data, const Recipe& recipe) {
  const std::int64_t steps_per_epoch = (data.size() + recipe.batch_size - 1) / recipe.batch_size;
  std::vector<std::int64_t> order(data.size());
  Tensor gradient = Tensor::empty(model.weights().shape(), model.device());
  nn::Context context;
  for (std::int64_t step = 0; step < recipe.epochs * steps_per_epoch; ++step) {
    const std::int64_t first = step % steps_per_epoch * recipe.batch_size;
    const auto epoch = static_cast<std::uint64_t>(step / steps_per_epoch);
    if (first == 0) RandomStream{0, RandomUse::shuffle, epoch}.permute(order);
    const std::int64_t rows = std::min(recipe.batch_size, data.size() - first);
    Tensor inputs = Tensor::empty(data.input_shape().with_leading(rows), data.input_dtype());
    Tensor targets = Tensor::empty(data.target_shape().with_leading(rows), data.target_dtype());
    data.fetch(std::span(order).subspan(first, rows), inputs, targets);
    inputs = inputs.to(model.device());

    std::vector<std::int64_t> ends(recipe.micro_batches);
    for (std::int64_t i = 0; i < recipe.micro_batches; ++i)
      ends[i] = share_of(rows, recipe.micro_batches, i).end;
    const ConstView output =
        model.forward(inputs, context, {.training = true, .step = step, .micro_batch_ends = ends});
    const View output_gradient = loss.compute(output, targets.to(model.device()), context).gradient;
    output_gradient /= static_cast<float>(rows);
    model.backward(output_gradient, context, gradient);
    if (recipe.clip_norm > 0) nn::clip_by_global_norm(gradient, recipe.clip_norm);
    optimizer.step(model.weights(), gradient,
                   recipe.schedule.at(step, recipe.epochs * steps_per_epoch));
  }
  return fingerprint(model.weights());
}

std::string train(nn::Model model, const nn::Loss& loss, nn::Optimizer&& optimizer,
                  const Dataset& data, const Recipe& recipe) {
  return train_in_place(model, loss, optimizer, data, recipe);
}

Tensor normal_numbers(const Shape& shape, Device device = Device::cpu) {
  Tensor x = Tensor::empty(shape, device);
  RandomStream{5}.normal(x);
  return x;
}

/// Its first product has two runs.
nn::Model every_layer(Device device) {
  return nn::Model(
      nn::Sequential(
          nn::Linear(300, 20), nn::GELU(), nn::Dropout(0.2F),
          nn::Residual(nn::Sequential(nn::LayerNorm(20), nn::Linear(20, 20), nn::Sigmoid())),
          nn::Linear(20, 70), nn::ReLU(), nn::Linear(70, 9), nn::Tanh(), nn::Linear(9, 3)),
      3, device);
}

std::string functions_and_reductions(Device device) {
  const Tensor x = normal_numbers({300, 70}, device) * 20;
  const Tensor subnormal = x * 0x1p-135F;
  std::string hashes;
  for (const Tensor& result :
       {x.clone(), exp(x), log(abs(x)), log(abs(subnormal)), tanh(x / 9), sqrt(abs(x)), sum(x, 0),
        mean(x, 1), sum(x.reshape({21000}), 0), matmul(subnormal.transpose(), x)}) {
    hashes += fingerprint(result);
  }
  return fingerprint(hashes + fingerprint(norm(x)));
}

std::string images(Device device) {
  const Tensor pixels = normal_numbers({24, 12, 12, 2});
  const TensorDataset data(pixels.clone(), argmax(pixels.reshape({24, 288}).slice(1, 0, 3), 1));
  nn::Sequential layers(nn::Conv2d(2, 16, 2, {.padding = 1}), nn::AvgPool2d(2, 1),
                        nn::make_cnn({{12, 12, 16}, 3, {32}, {9}}), nn::Softmax());
  return train(nn::Model(std::move(layers), 3, device), nn::CrossEntropy(), nn::AdamW(), data,
               {12, 3, 2, {0.01}});
}

/// The weights after training, and what they then write.
std::string sequences(nn::Sequential layers, Device device) {
  const Tensor tokens = argmax(normal_numbers({14, 21, 17}), 2);
  const TensorDataset data =
      TensorDataset::of_tokens(clone(tokens.slice(1, 0, 20)), clone(tokens.slice(1, 1, 21)));
  nn::Model model(std::move(layers), 3, device);
  nn::AdamW optimizer({.weight_decay = 0.1}, nn::NoDecay::of_vectors(model));
  std::string hashes = train_in_place(model, nn::CrossEntropy(), optimizer, data,
                                      {7, 5, 2, {0.01, nn::Schedule::Decay::cosine, 1, 0.001}, 1});
  nn::generate(model, {1}, {30, 20, 0.8F, 4},
               [&](std::int64_t token) { hashes += " " + std::to_string(token); });
  return fingerprint(hashes);
}

}  // namespace

std::vector<PinnedDigest> small_digests(Device device) {
  const Tensor inputs = normal_numbers({310, 300});
  const TensorDataset classes(inputs.clone(), argmax(inputs.slice(1, 0, 3), 1));
  const TensorDataset numbers(inputs.clone(), clone(inputs.slice(1, 0, 3)));
  const nn::CrossEntropy cross_entropy;
  const nn::MeanSquaredError squared_error;
  const nn::Schedule cosine{0.01, nn::Schedule::Decay::cosine, 3};
  return {
      {"functions and reductions", "61bd049fd5fbe517", functions_and_reductions(device)},
      {"cross-entropy, SGD with momentum and decay, clipping", "b87c0bc4f11172c3",
       train(every_layer(device), cross_entropy, nn::SGD({0.9, 0.01}), classes,
             {61, 8, 2, {0.1}, 0.05F})},
      {"squared error, AdamW, warm-up and cosine", "ab78ded1a3b0c24d",
       train(every_layer(device), squared_error, nn::AdamW(), numbers, {50, 3, 2, cosine})},
      {"plain SGD on one long micro-batch", "cede7140df98ad1d",
       train(every_layer(device), cross_entropy, nn::SGD(), classes, {310, 1, 2, {0.1}})},
      {"the layers for images", "5950a415b65228e6", images(device)},
      {"a GPT, and its text", "8299804e605c6646",
       sequences(nn::make_gpt({17, 20, 24, 2, 3, 0.1F}), device)},
      {"a Llama, and its text", "38a19358d3c48389",
       sequences(nn::make_llama(
                     {.vocabulary = 17, .width = 24, .layers = 2, .kv_heads = 2, .dropout = 0.1F}),
                 device)}};
}

PinnedDigest readme_run(Device device) {
  nn::Model model(nn::Sequential(nn::Linear(2, 256), nn::ReLU(), nn::Linear(256, 128), nn::ReLU(),
                                 nn::Linear(128, 3)),
                  0, device);
  return {"the README's run", readme_digest,
          train(std::move(model), nn::CrossEntropy(), nn::SGD({.momentum = 0.9}),
                make_spirals().train, {256, 8, 5, {0.05}})};
}

}  // namespace lockstep::testing

// Trains a libtorch module on several ranks with Lockstep's gradient sync, and checks it against
// plain libtorch in one process. `train_together` differs from `train_alone` in the marked lines.
#include <torch/torch.h>

#include <cstdio>
#include <stdexcept>

#include <lockstep/lockstep.h>

constexpr std::int64_t samples = 203;
constexpr int steps = 50;

using torch::nn::functional::cross_entropy;
using torch::nn::utils::parameters_to_vector;

torch::nn::Sequential make_model() {
  torch::manual_seed(0);  // So every rank starts with the same weights.
  return torch::nn::Sequential(torch::nn::Linear(6, 32), torch::nn::Tanh(),
                               torch::nn::Linear(32, 3));
}

torch::Tensor train_alone(const torch::Tensor& x, const torch::Tensor& y) {
  torch::nn::Sequential model = make_model();
  torch::optim::SGD optimizer(model->parameters(), torch::optim::SGDOptions(0.1).momentum(0.9));
  for (int step = 0; step < steps; ++step) {
    optimizer.zero_grad();
    cross_entropy(model->forward(x), y).backward();
    optimizer.step();
  }
  return parameters_to_vector(model->parameters());
}

/// Makes each parameter's gradient its part of `flat`, so that libtorch works in the sync's memory.
void keep_gradients_in(const lockstep::Buffer& flat, const torch::nn::Module& model) {
  auto* next = flat.data<float>();
  for (const torch::Tensor& parameter : model.parameters()) {
    parameter.mutable_grad() = torch::from_blob(next, parameter.sizes());
    next += parameter.numel();
  }
}

torch::Tensor train_together(const lockstep::Group& group, const torch::Tensor& x,
                             const torch::Tensor& y) {
  torch::nn::Sequential model = make_model();
  torch::optim::SGD optimizer(model->parameters(), torch::optim::SGDOptions(0.1).momentum(0.9));
  const std::int64_t length = parameters_to_vector(model->parameters()).numel();  // New.
  const auto sync = lockstep::make_gradient_sync(group, length);                  // New.
  for (int step = 0; step < steps; ++step) {
    const auto sums = sync->sum([&](int micro_batch, const lockstep::Buffer& out) {  // New.
      const auto [begin, end] =
          lockstep::share_of(samples, sync->micro_batches(), micro_batch);  // New.
      torch::from_blob(out.data(), {length}).zero_();                       // Instead of zero_grad.
      keep_gradients_in(out, *model);                                       // New.
      const auto loss =
          cross_entropy(model->forward(x.slice(0, begin, end)), y.slice(0, begin, end));
      (loss * (end - begin) / samples).backward();  // Weighted by its share of the batch.
    });
    keep_gradients_in(sums.gradient, *model);  // New.
    optimizer.step();
  }
  return parameters_to_vector(model->parameters());
}

int main(int argc, char** argv) {
  const auto body = [](lockstep::Group& world) {
    torch::set_num_threads(1);
    torch::manual_seed(1);
    const torch::Tensor x = torch::randn({samples, 6});
    const torch::Tensor y = x.slice(1, 0, 3).argmax(1);
    const torch::Tensor weights = train_together(world, x, y);
    if (world.rank() != 0) return;

    if (!torch::allclose(weights, train_alone(x, y), 0, 1e-5))
      throw std::runtime_error("not libtorch's own weights");
    std::printf("the weights of %d ranks: as plain libtorch's in one process, to 1e-5\n",
                world.size());
    if (!torch::equal(weights, train_together(world.subgroup({0}), x, y)))
      throw std::runtime_error("not one rank's bits");
    std::printf("and as those of 1 rank, bit for bit\n");
  };
  return lockstep::run(argc, argv, body, {.world_size = 4, .device = lockstep::Device::cpu});
}

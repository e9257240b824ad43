#include <malloc.h>

#include <vector>

#include "lesson.h"

using namespace lockstep;

constexpr const char* about = R"(
Lesson 15: fully sharded data parallelism.
Each rank keeps only a shard of every layer's weights. The ranks gather a layer
just for its pass, and reduce-scatter its gradient. The lesson measures the memory
that this takes, beside that of plain data parallelism. It computes on the CPU.
)";

constexpr std::int64_t layers = 12;
constexpr std::int64_t width = 504;
constexpr std::int64_t layer_length = (width * width) + width;  // Any world size to 10 divides it.
constexpr int samples = 20;

auto make_layer() { return nn::Residual(nn::Sequential(nn::Linear(width, width), nn::Tanh())); }

/// Fills `out` with the model's first weights from position `first` on, without making the rest.
void initialise(const View& out, std::int64_t first) {
  RandomStream{2}.uniform(out, first);
  out -= 0.5F;
  out *= 0.05F;
}

/// This rank's share of the samples.
Tensor own_samples(const Group& group) {
  const Tensor all = lesson::random({samples, width}, 1, Device::cpu);
  const Range own = share_of(samples, group.size(), group.rank());
  return clone(all.slice(0, own.begin, own.end));
}

/// The loss is half the squared length of the output, averaged over all samples.
Tensor output_gradient(const ConstView& output) { return output / samples; }

/// What the C library's allocator has handed out to this process, and not yet got back.
double megabytes_in_use() {
  const auto heap = mallinfo2();
  return static_cast<double>(heap.uordblks + heap.hblkhd) / 1e6;
}

// Each method returns its gradient, and sets `megabytes` when its backward pass has ended. At that
// moment it still holds all its weights, gradients and activations.

/// As in lesson 9, every rank has all the weights and the whole gradient.
Tensor plain(const Group& group, double& megabytes) {
  nn::Sequential all_layers;
  for (int layer = 0; layer < layers; ++layer) all_layers.add(make_layer());
  nn::Model model(std::move(all_layers));
  initialise(model.weights(), 0);
  Tensor gradient = Tensor::empty({layers * layer_length});

  const Tensor x = own_samples(group);
  nn::Context context;
  model.backward(output_gradient(model.forward(x, context)), context, gradient);
  group.all_reduce(gradient);
  megabytes = megabytes_in_use();
  return gradient;
}

/// A rank has one row of `shards` for each layer, and room for only one whole layer.
Tensor fully_sharded(const Group& group, double& megabytes) {
  const std::int64_t shard_length = layer_length / group.size();
  Tensor shards = Tensor::empty({layers, shard_length});
  for (int layer = 0; layer < layers; ++layer)
    initialise(shards.select(0, layer), (layer * layer_length) + (group.rank() * shard_length));
  Tensor shard_gradients = Tensor::empty(shards.shape());
  nn::Model current(make_layer());  // Each layer in turn overwrites these weights.
  Tensor current_gradient = Tensor::empty({layer_length});

  const Tensor x = own_samples(group);
  std::vector<nn::Context> contexts(layers);
  ConstView activations = x;
  for (int layer = 0; layer < layers; ++layer) {
    group.all_gather(shards.select(0, layer), current.weights());
    activations = current.forward(activations, contexts[layer]);
  }
  const Tensor last_gradient = output_gradient(activations);
  ConstView gradient = last_gradient;
  for (int layer = layers - 1; layer >= 0; --layer) {
    group.all_gather(shards.select(0, layer), current.weights());
    gradient = current.backward_to_input(gradient, contexts[layer], current_gradient);
    group.reduce_scatter(current_gradient, shard_gradients.select(0, layer));
  }
  megabytes = megabytes_in_use();
  return shard_gradients;  // The update needs no call: shards -= learning_rate * shard_gradients.
}

int main(int argc, char** argv) {
  lesson::read_flags(argc, argv, about);
  const auto body = [](Group& world) {
    lesson::need_equal_parts(world, layer_length, "weights");
    lesson::print_once(world, "one step of %ld layers with %ld weights each, on rank 0 of %d:\n",
                       layers, layer_length, world.size());
    double megabytes = 0;
    const auto measure = [&](const char* name, const auto& method) {
      const double before = megabytes_in_use();
      const CallLog log(world);
      Tensor gradient = method(world, megabytes);
      lesson::print_once(
          world, "%-14s %4.1f MB of memory; %ld all_reduce, %2ld all_gather, %2ld reduce_scatter\n",
          name, megabytes - before, log.count("all_reduce"), log.count("all_gather"),
          log.count("reduce_scatter"));
      return gradient;
    };
    measure("plain", plain);
    const Tensor shard_gradients = measure("fully sharded", fully_sharded);

    const Tensor alone = plain(world.subgroup({world.rank()}), megabytes);
    const Range own = share_of(layer_length, world.size(), world.rank());
    lesson::check(world, "the gradient's shards", shard_gradients,
                  alone.reshape({layers, layer_length}).slice(1, own.begin, own.end));
  };
  return run(argc, argv, body, {.world_size = 4, .device = Device::cpu});
}

// What a layer is. To add one, derive from Module, or from Layer to write its backward pass too.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <lockstep/base/detail/micro_batches.h>
#include <lockstep/nn/context.h>
#include <lockstep/nn/value.h>
#include <lockstep/tensor/ops.h>
#include <lockstep/tensor/random.h>

namespace lockstep::detail {

class Weights;

/// How one axis of an array is cut into a model's slices. See `nn::Slices`.
struct Slicing {
  int count = 1;
  int axis = -1;  ///< Counted from the last.
  std::int64_t sections = 1;
  std::int64_t units = 1;  ///< In each section.

  bool is_cut() const { return count > 1; }
  std::int64_t first_unit_of(std::int64_t slice) const { return slice * units / count; }
  bool operator==(const Slicing&) const = default;
};

}  // namespace lockstep::detail

namespace lockstep::nn {

class Module;

/// Gives a parameter its first value, on the CPU. Any randomness must come from the stream.
using Initializer = std::function<void(const View& value, const RandomStream& random)>;

namespace init {

/// Every element is `value`.
Initializer constant(float value);

/// Random, from `low` up to `high`.
Initializer uniform(float low, float high);

/// Random, with a normal distribution.
Initializer normal(float mean, float deviation);

}  // namespace init

/// A layer's weights or the like: a named slice of its Model's flat buffer.
class Parameter {
 public:
  /// A copy would never get its value, so keep the reference that `add_parameter` returns.
  Parameter(const Parameter&) = delete;
  Parameter& operator=(const Parameter&) = delete;

  /// Once in a Model, its path there, such as "2.weight".
  const std::string& name() const { return name_; }
  const Shape& shape() const { return shape_; }

  /// Whether a layer of its Model has called `share` on it.
  bool is_shared() const { return is_shared_; }

  /// Its slice of the weights. Throws Error if its layer is not in a Model. In a divided model it
  /// is this rank's part, and throws if another rank has it.
  ConstView value() const;

  /// Its slice of `flat`, which is laid out like its Model's weights: a gradient, say.
  template <bool Writable>
  BasicView<Writable> within(const BasicView<Writable>& flat) const {
    check_is_whole(flat.elements());
    return flat.slice(0, offset_, offset_ + shape_.elements()).reshape(shape_);
  }

 private:
  friend class detail::Weights;
  friend class Layer;
  friend class Linear;
  friend class Model;

  Parameter(std::string name, const Shape& shape, Initializer initializer)
      : name_(std::move(name)), shape_(shape), initializer_(std::move(initializer)) {}

  void check_is_whole(std::int64_t length) const;

  std::string name_;
  Shape shape_;
  Initializer initializer_;
  std::size_t index_ = 0;
  std::int64_t offset_ = 0;
  bool is_shared_ = false;
  detail::Slicing slicing_;
  detail::Weights* weights_ = nullptr;
};

/// A differentiable function of a batch, whose first axis counts samples.
///
/// A layer keeps nothing from a pass: memory and saved values live in the Context. It treats each
/// sample apart from the others, since the trainer cuts batches as it pleases. The views that it
/// gets are packed, and it must leave their elements alone.
class Layer {
 public:
  virtual ~Layer() = default;

  /// For a Module's `forward`: runs the layer.
  Value operator()(const Value& input) const;

  /// Returns the output, in memory from `context`, and saves there what `backward` will need.
  virtual LastingView forward(const ConstView& input, Context& context) const = 0;

  /// Restores all that `forward` saved, overwrites `context.gradient(p)` for each of its
  /// parameters, and returns the gradient of the input.
  virtual LastingView backward(const ConstView& output_gradient, Context& context) const = 0;

  /// Called instead of `backward` if the input needs no gradient, as in a model's first layer.
  /// Override it if that saves work. Linear, Conv2d, Embedding and the containers do, so a class
  /// that changes their `backward` must override this too.
  virtual void backward_parameters(const ConstView& output_gradient, Context& context) const {
    backward(output_gradient, context);
  }

  /// Whether its own passes call a Group. A layer that does should say so, so that the
  /// data-parallel trainer can refuse it.
  virtual bool communicates() const { return false; }

  /// Whether one call may be for several micro-batches, which is faster and changes no bit. Return
  /// true only if the layer leaves every sum over samples to the Context's functions, such as
  /// `sum_rows`. Otherwise it is called for each micro-batch of a pass by itself, and its `forward`
  /// runs again before each `backward`.
  ///
  /// A class that derives from a built-in layer might break that rule, so it returns false unless
  /// it overrides this.
  virtual bool takes_many_micro_batches() const { return false; }

  /// How many weights it has with its children. Weights take no memory until the layer is in a
  /// Model, so you can check first that they will fit. It is a double so that it cannot overflow.
  double count_weights() const;

 protected:
  Layer() = default;
  Layer(Layer&&) = default;

  /// For constructors. What they return stays valid when the layer is moved.
  const Parameter& add_parameter(std::string name, const Shape& shape, Initializer initializer);

  /// Lets this layer use a parameter that other layers of its model use too, which is called tying
  /// their weights. Each of those layers must add to the gradient with
  /// `Context::add_outer_products` or `Context::add_rows`, and not write to `Context::gradient`.
  const Parameter& share(const Parameter& parameter) { return *shared_.emplace_back(&parameter); }

  /// A parameter "bias" of a child "fc" is called "fc.bias", or just "bias" if `name` is empty.
  template <std::derived_from<Layer> Child>
  const Child& add_child(std::string name, Child child) {
    return static_cast<const Child&>(
        add_child(std::move(name), std::make_unique<Child>(std::move(child))));
  }
  const Layer& add_child(std::string name, std::unique_ptr<Layer> child);

 private:
  friend class detail::Tape;
  friend class Linear;
  friend class Model;

  /// Null if its backward pass is written by hand.
  virtual const Module* as_module() const { return nullptr; }

  /// Whether it is hand-written, and it or a layer that it calls takes one micro-batch at a time.
  bool is_slow() const;

  std::vector<std::unique_ptr<Parameter>> parameters_;
  std::vector<const Parameter*> shared_;
  std::vector<std::pair<std::string, std::unique_ptr<Layer>>> children_;
  std::optional<std::uint64_t> index_;  ///< Its place in its Model, which picks its random stream.
  std::int64_t first_weight_ = 0;  ///< Its own and its children's lie from here up to the next.
  std::int64_t end_weight_ = 0;
  bool is_outer_ = false;  ///< Whether the layers that it calls are the model's blocks.
  detail::Slicing takes_;  ///< How its input must be sliced,
  detail::Slicing gives_;  ///< and how its output is.
};

}  // namespace lockstep::nn

namespace lockstep::detail {

/// A Layer that takes many micro-batches, unless a user has derived from it.
template <class Self>
using BuiltInLayer = TakesManyMicroBatches<Self, nn::Layer>;

}  // namespace lockstep::detail

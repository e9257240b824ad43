// Pipeline parallelism. Each stage has some consecutive blocks of the model, and hands their output
// to the next stage. That changes no arithmetic.
//
// Every stage runs the model's own `forward` from its start to its end. It gets stand-ins for the
// outputs of other stages' blocks, and the true input where its own blocks begin.
#pragma once

#include <map>

#include <lockstep/comm/group.h>

#include "trainers/layout/outline.h"

namespace lockstep::detail {

/// The most stages that the model can be cut into.
int most_stages(const Outline& outline);

/// A replica's passes in one step, which the Trainer runs when the schedule says so.
class StagePasses {
 public:
  virtual ~StagePasses() = default;
  virtual int count() const = 0;
  virtual std::int64_t samples_of(int pass) const = 0;
  virtual nn::Context& context_of(int pass) = 0;

  /// The first returns this stage's output. The second takes the gradient of that, unless this is
  /// the last stage, and returns the gradient of the stage's input.
  virtual ConstView forward(int pass) = 0;
  virtual ConstView backward(int pass, const ConstView& output_gradient) = 0;
};

class Stage : public BlockHook {
 public:
  /// The members of `pipeline` are the stages, in order. A model has one stage at least.
  Stage(Group pipeline, const nn::Model& model, const ConstView& sample);

  const Group& pipeline() const { return pipeline_; }
  bool is_first() const { return pipeline_.rank() == 0; }
  bool is_last() const { return pipeline_.rank() + 1 == pipeline_.size(); }
  int passes_in_flight() const { return pipeline_.size() - pipeline_.rank(); }
  const Outline& outline() const { return training_->outline; }

  /// The first parameter of each stage but the first.
  std::vector<std::string> beginnings() const;

  /// The stage that updates a parameter. That is the first which uses it.
  int owner_of(const nn::Parameter& parameter) const {
    return stages_of_[Weights::index_of(parameter)].front();
  }

  /// Gives the parameters that this stage borrows from an earlier one memory of their own.
  void borrow(Arrangement& arrangement);

  /// A collective. Hands the owners' latest values on to those who borrow them.
  void lend_weights(Weights& weights) const;

  /// A collective, for one pass that has no backward pass. Only the last stage gets the output.
  ConstView forward_alone(const nn::Model& model, const ConstView& input, nn::Context& context,
                          const nn::Pass& pass);
  Shape output_shape(std::int64_t samples) const { return now_->outline.output.shape_for(samples); }

  /// A collective, to call for each of a step's passes in order. It runs the forward passes that
  /// are due, and then this one's backward pass, which writes `gradient`.
  void take_turn(int pass, StagePasses& passes, const Arrangement& arrangement,
                 const View& gradient);

  /// What runs this stage's own blocks, if not the tape itself.
  BlockHook* inner = nullptr;

  void begin(Tape& tape) override;
  nn::Value call(Tape& tape, const nn::Layer& block, const nn::Value& input) override;
  void end(Tape& tape, nn::Value& input, nn::Value& output) override;

 private:
  struct Plan {
    Outline outline;
    std::vector<int> firsts;  ///< Each stage's first call, and then the number of calls.
  };

  /// A parameter that stages on both sides of this one's start, or of its end, use.
  struct Relayed {
    const nn::Parameter* parameter;
    bool with_previous;
    bool with_next;
    Tensor value;  ///< These two are only for one that is borrowed.
    Tensor gradient;
  };

  const Plan& plan_for(const nn::Model& model, const ConstView& input, bool training);
  View inbox(std::size_t index, int stage, std::int64_t samples);
  void exchange(int stage, const ConstView& sent, const View& received) const;

  Group pipeline_;
  Device device_;
  std::map<std::pair<std::string, bool>, Plan> plans_;  ///< By a sample's shape, and by training.
  const Plan* training_ = nullptr;
  std::vector<std::vector<int>> stages_of_;  ///< By parameter.
  std::vector<Relayed> relayed_;
  std::vector<Tensor> inboxes_;

  // Of the forward pass that is running.
  const Plan* now_ = nullptr;
  int next_call_ = 0;
  ConstView received_;
  std::optional<nn::Value> input_;
  std::optional<nn::Value> output_;
};

}  // namespace lockstep::detail

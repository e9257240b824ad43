#include "trainers/layout/shards.h"

#include <algorithm>

#include "base/sum_tree.h"

namespace lockstep::detail {
namespace {

void cut_into_nodes(const Range& node, std::int64_t most, std::vector<Range>& nodes) {
  if (node.size() <= most) return nodes.push_back(node);
  cut_into_nodes(halves(node).first, most, nodes);
  cut_into_nodes(halves(node).second, most, nodes);
}

}  // namespace

Shards::Shards(Group replicas, const nn::Model& model, const Outline& outline, bool overlaps,
               Arrangement& arrangement)
    : replicas_(std::move(replicas)),
      device_(model.device()),
      overlaps_(overlaps),
      arrangement_(&arrangement) {
  find_units(model, outline);
  std::vector<Range> own;
  for (Unit& unit : units_) {
    const Range shard = shard_of(unit, replicas_.rank());
    own.push_back({unit.range.begin + shard.begin, unit.range.begin + shard.end});
    unit.first = std::exchange(length_, length_ + shard.size());
  }
  arrangement.places = arrangement.places.select(own);
  units_.push_back({.range = {0, 1}, .first = length_});
  make_room();
}

/// Counted from the unit's start. The loss has no parameters, and every replica gets all of it.
Range Shards::shard_of(const Unit& unit, int replica) const {
  if (unit.parameters.empty()) return unit.range;
  return share_of(unit.range.size(), replicas_.size(), replica);
}

void Shards::find_units(const nn::Model& model, const Outline& outline) {
  for (const nn::Parameter* parameter : model.parameters()) {
    ParameterMemory& memory = arrangement_->parameters[Weights::index_of(*parameter)];
    const std::optional<std::int64_t> offset = std::exchange(memory.offset, {});
    if (!offset) continue;
    const auto& [calls, outlasts_a_block] = outline.uses[Weights::index_of(*parameter)];
    const nn::Layer* block = nullptr;
    if (!outlasts_a_block && !calls.empty() && calls.front() == calls.back())
      block = outline.calls[calls.front()].block;
    const bool continues = !units_.empty() && units_.back().block == block;
    // Only a block that is called once gets a unit, and only one. Other weights stay gathered.
    if (block != nullptr && !continues &&
        (std::ranges::count(units_, block, &Unit::block) > 0 ||
         std::ranges::count(outline.calls, block, &Outline::Call::block) > 1))
      block = nullptr;
    if (units_.empty() || units_.back().block != block)
      units_.push_back({block, block != nullptr ? calls.front() : 0, {}, {*offset, *offset}});
    const Shape shape =
        arrangement_->slices.own_shape(parameter->shape(), Weights::slicing_of(*parameter));
    units_.back().parameters.emplace_back(parameter, shape);
    units_.back().range.end += shape.elements();
  }
}

void Shards::make_room() {
  std::array<std::int64_t, 2> longest{};
  std::array<std::int64_t, 2> most_received{};
  for (Unit& unit : units_) {
    if (unit.block != nullptr) by_turn_.push_back(&unit);
  }
  std::ranges::sort(by_turn_, {}, &Unit::call);
  for (std::size_t turn = 0; turn < by_turn_.size(); ++turn)
    longest.at(turn % 2) = std::max(longest.at(turn % 2), by_turn_[turn]->range.size());
  for (int i = 0; i < 2; ++i) {
    rooms_.at(i).weights = Tensor::empty({longest.at(i)}, device_);
    rooms_.at(i).gradient = Tensor::empty({longest.at(i)}, device_);
  }
  for (Unit& unit : units_) {
    const std::int64_t length = unit.range.size();
    const auto turn = std::ranges::find(by_turn_, &unit) - by_turn_.begin();
    const std::size_t room = unit.block != nullptr ? turn % 2 : 0;
    if (unit.block != nullptr) {
      unit.weights = rooms_.at(room).weights.slice(0, 0, length);
      unit.gradient = rooms_.at(room).gradient.slice(0, 0, length);
    } else {
      unit.weights = always_gathered_.emplace_back(Tensor::empty({length}, device_));
      unit.gradient = always_gathered_.emplace_back(Tensor::empty({length}, device_));
      point_to(unit, &ParameterMemory::value, &unit.weights);
      point_to(unit, &ParameterMemory::apart, &unit.gradient);
    }
    std::vector<Buffer> shards;
    std::vector<ConstBuffer> outgoing;
    for (int replica = 0; replica < replicas_.size(); ++replica) {
      const auto [begin, end] = shard_of(unit, replica);
      shards.push_back(unit.weights.slice(0, begin, end));
      outgoing.push_back(unit.gradient.slice(0, begin, replica == replicas_.rank() ? begin : end));
    }
    unit.shards = shards;
    unit.outgoing = outgoing;
    most_received.at(room) =
        std::max(most_received.at(room), shard_of(unit, replicas_.rank()).size());
  }
  for (int i = 0; i < 2; ++i)
    inboxes_.at(i) = Tensor::empty({replicas_.size(), most_received.at(i)}, device_);
}

/// Tells the unit's parameters that their values or gradients lie in that `memory`, or nowhere.
void Shards::point_to(const Unit& unit, std::optional<View> ParameterMemory::* field,
                      const View* memory) {
  std::int64_t end = 0;
  for (const auto& [parameter, shape] : unit.parameters) {
    const std::int64_t begin = std::exchange(end, end + shape.elements());
    std::optional<View>& view = arrangement_->parameters[Weights::index_of(*parameter)].*field;
    view = memory != nullptr ? std::optional(memory->slice(0, begin, end).reshape(shape))
                             : std::nullopt;
  }
}

// Gathering weights.

void Shards::refresh(Arrangement& arrangement) {
  arrangement_ = &arrangement;
  for (Room& room : rooms_) {
    room.gathering.wait();
    if (room.gathered != nullptr)
      point_to(*std::exchange(room.gathered, nullptr), &ParameterMemory::value, nullptr);
  }
  for (const Unit& unit : units_) {
    if (unit.block == nullptr && !unit.parameters.empty())
      replicas_.all_gatherv(own_part(unit, arrangement.memory), unit.shards);
  }
}

void Shards::gather(int turn, bool is_ahead) {
  const Unit& unit = *by_turn_[turn];
  Room& room = rooms_.at(turn % 2);
  if (room.gathered == &unit) return;
  room.gathering.wait();
  if (room.gathered != nullptr) point_to(*room.gathered, &ParameterMemory::value, nullptr);
  room.gathered = &unit;
  const View shard = own_part(unit, arrangement_->memory);
  if (is_ahead) {
    room.gathering = replicas_.all_gatherv_async(shard, unit.shards);
  } else {
    replicas_.all_gatherv(shard, unit.shards);
  }
}

/// Has that turn's weights ready, and starts to fetch those of the `next`.
void Shards::use(int turn, int next) {
  gather(turn, false);
  if (overlaps_ && next >= 0 && next < std::ssize(by_turn_)) gather(next, true);
  rooms_.at(turn % 2).gathering.wait();
  point_to(*by_turn_[turn], &ParameterMemory::value, &by_turn_[turn]->weights);
}

// A unit always returns to the same room. So the views of its weights that the forward pass has
// saved are good again in the backward pass.
nn::Value Shards::call(Tape& tape, const nn::Layer& block, const nn::Value& input) {
  const auto found = std::ranges::find(by_turn_, &block, &Unit::block);
  if (found == by_turn_.end()) return tape.run_block(block, input);
  const auto turn = static_cast<int>(found - by_turn_.begin());
  use(turn, turn + 1);
  tape.on_backward([this, turn](Step&) {
    send(*by_turn_[turn], turn % 2);
    point_to(*by_turn_[turn], &ParameterMemory::apart, nullptr);
  });
  nn::Value output = tape.run_block(block, input);
  tape.on_backward([this, turn](Step&) {
    use(turn, turn - 1);
    add_up(turn % 2);
    point_to(*by_turn_[turn], &ParameterMemory::apart, &by_turn_[turn]->gradient);
  });
  return output;
}

// Adding up gradients.

// The replicas take neighbouring nodes in each pass. So the owners can add those at once, and keep
// only a few sums.
const std::vector<Range>& Shards::deal(int micro_batches, int most) {
  const int size = replicas_.size();
  micro_batches_ = micro_batches;
  nodes_.clear();
  cut_into_nodes({0, micro_batches}, std::min(most, (micro_batches + size - 1) / size), nodes_);
  own_nodes_.clear();
  for (std::size_t first = 0; first < nodes_.size(); first += size) {
    const std::size_t own = first + replicas_.rank();
    own_nodes_.push_back(own < nodes_.size() ? nodes_[own] : Range{});
  }
  return own_nodes_;
}

void Shards::begin_backward(nn::Context& context, int pass, bool is_idle) {
  tape_ = &Weights::tape_of(context);
  pass_ = pass;
  is_idle_ = is_idle;
}

void Shards::end_backward() {
  tape_ = nullptr;  // It has completed all gradients.
  for (const Unit& unit : units_) {
    if (unit.block == nullptr) send(unit, 0);
  }
  add_up(0);
  add_up(1);
}

void Shards::send(const Unit& unit, int in_room) {
  add_up(in_room);
  for (const auto& [parameter, shape] : unit.parameters) {
    if (tape_ != nullptr) tape_->parameters().complete(*parameter);
  }
  if (is_idle_) fill(unit.gradient, 0);
  const std::int64_t length = shard_of(unit, replicas_.rank()).size();
  std::vector<Buffer> incoming;
  incoming.reserve(replicas_.size());
  for (int replica = 0; replica < replicas_.size(); ++replica) {
    incoming.push_back(inboxes_.at(in_room)
                           .select(0, replica)
                           .slice(0, 0, replica == replicas_.rank() ? 0 : length));
  }
  Room& room = rooms_.at(in_room);
  room.sent = &unit;
  if (overlaps_) {
    room.sending = replicas_.all_to_allv_async(unit.outgoing, incoming);
  } else {
    replicas_.all_to_allv(unit.outgoing, incoming);
    add_up(in_room);  // While it is still in the processor's cache.
  }
}

/// Adds the nodes of this pass to those of the earlier ones, as far as the tree allows.
void Shards::add_up(int in_room) {
  Room& room = rooms_.at(in_room);
  if (room.sent == nullptr) return;
  const Unit& unit = *std::exchange(room.sent, nullptr);
  room.sending.wait();
  const std::size_t first = static_cast<std::size_t>(pass_) * replicas_.size();
  const std::size_t end = std::min(first + replicas_.size(), nodes_.size());
  const auto sums_before = [&](std::int64_t micro_batch) {
    std::vector<PartialSum> sums;
    for (const Range& node : whole_nodes({0, micro_batches_}, {0, micro_batch})) {
      if (sums.size() == sums_.size()) sums_.push_back(Tensor::empty({length_ + 1}, device_));
      sums.push_back({node, own_part(unit, sums_[sums.size()])});
    }
    return sums;
  };
  TreeSum::Additions additions{sums_before(nodes_[first].begin), sums_before(nodes_[end - 1].end)};
  const Range own = shard_of(unit, replicas_.rank());
  for (int replica = 0; first + replica < end; ++replica) {
    additions.known.push_back(
        {nodes_[first + replica],
         replica == replicas_.rank()
             ? unit.gradient.slice(0, own.begin, own.end)
             : inboxes_.at(in_room).select(0, replica).slice(0, 0, own.size())});
  }
  additions.run();
}

}  // namespace lockstep::detail

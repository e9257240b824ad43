#include "nn/weights/weights.h"

#include <algorithm>

#include "base/errors.h"

namespace lockstep::detail {

Weights::Weights(const std::vector<nn::Parameter*>& parameters, std::uint64_t seed, Device device)
    : parameters_(parameters.begin(), parameters.end()), device_(device) {
  (void)Tensor::empty({0}, device);  // If there is no such device, this says so at once.
  for (nn::Parameter* parameter : parameters) {
    length_ += parameter->shape().elements();
    sources_.push_back(initial_value(parameter->initializer_, parameter->shape(),
                                     {seed, RandomUse::weights, 0, parameter->index_}));
  }
  for (nn::Parameter* parameter : parameters) parameter->weights_ = this;
}

Arrangement& Weights::arrangement() {
  if (is_made_) return now_;
  const std::scoped_lock lock(making_);
  if (!is_made_) make_whole();
  return now_;
}

void Weights::make_whole() {
  Tensor memory = copy_of(Places({0, length_}));
  Arrangement whole = whole_in(memory);
  whole.memory = std::move(memory);
  arrange(std::move(whole));
}

View Weights::memory() {
  if (await) await(length_);
  return arrangement().memory;
}

ConstView Weights::value_of(const nn::Parameter& parameter) {
  const ParameterMemory& own = arrangement().parameters[parameter.index_];
  if (now_.on_read) now_.on_read(parameter);
  if (!own.value) {
    bad_argument(
        "this rank does not have \"{}\" now, since a Trainer has divided its model among ranks. "
        "In a Module, use it as a Value; elsewhere, call make_whole() on every rank first",
        parameter.name());
  }
  if (await && own.offset) await(*own.offset + own.value->elements());
  return *own.value;
}

Tensor Weights::read_sources(const Places& places) const {
  Tensor own = Tensor::empty({places.length()});
  for (const nn::Parameter* parameter : parameters_) {
    const std::int64_t first = parameter->offset_;
    const auto read_run = [&](const Patch& run) {
      sources_[parameter->index_](run.whole - first, own.slice(0, run.own, run.own_end()));
    };
    places.for_each_run(places.own_within({first, first + parameter->shape().elements()}),
                        read_run);
  }
  return device_ == Device::cpu ? std::move(own) : own.to(device_);
}

void Weights::load(std::vector<ReadRun> sources) {
  sources_ = std::move(sources);
  ++version;
  if (!is_made_) return;
  copy(read_sources(now_.places), memory());
  sources_.clear();
}

void Weights::read(bool for_everyone, const UsePiece& use) {
  if (division() != nullptr) return division()->read(for_everyone, use);
  const ConstView whole = memory();
  for (const auto [first, end] : pieces_of(length_)) {
    const ConstView piece = whole.slice(0, first, end);
    device_ == Device::cpu ? use(first, piece) : use(first, to(piece, Device::cpu));
  }
}

Tensor Weights::copy_of(const Places& places) {
  if (!is_made_) return read_sources(places);
  Tensor own = Tensor::empty({places.length()}, device_);
  read(true, [&](std::int64_t first, const ConstView& piece) { places.write(first, piece, own); });
  return own;
}

Arrangement Weights::whole_in(const View& memory) const {
  Arrangement whole{.places = Places({0, length_})};
  for (const nn::Parameter* parameter : parameters_) {
    const std::int64_t first = memory.elements() < length_ ? 0 : parameter->offset_;
    const Shape& shape = parameter->shape();
    whole.parameters.push_back(
        {memory.slice(0, first, first + shape.elements()).reshape(shape), parameter->offset_});
  }
  return whole;
}

void Weights::arrange(Arrangement arrangement) {
  now_.division = nullptr;  // It may have calls in flight on the memory.
  now_ = std::move(arrangement);
  forget_trainer();
  ++arrangements;
  sources_.clear();
  is_made_ = true;
}

void Weights::pretend(Arrangement arrangement, const std::function<void()>& use) {
  if (await) await(length_);
  const bool was_made = is_made_.exchange(true);
  std::swap(now_, arrangement);
  const auto put_back = [&] {
    std::swap(now_, arrangement);
    is_made_ = was_made;
  };
  try {
    use();
  } catch (...) {
    put_back();
    throw;
  }
  put_back();
}

}  // namespace lockstep::detail

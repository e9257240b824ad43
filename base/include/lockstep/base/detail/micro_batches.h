#pragma once

#include <typeinfo>

namespace lockstep::detail {

/// Whether `object` is a Self, and not of a class that derives from it.
template <class Self>
bool is_exactly([[maybe_unused]] const auto& object) {
#ifdef __cpp_rtti
  // It compares addresses, since a class compiled with -fno-rtti has no type information to read.
  return &typeid(object) == &typeid(Self);
#else
  return false;
#endif
}

/// The base of a built-in Layer, Loss or Dataset, Self, that keeps the rules for taking several
/// micro-batches in one pass. A user's class that derives from Self might break those rules, so
/// the answer is true only for Self itself.
template <class Self, class Base>
class TakesManyMicroBatches : public Base {
 public:
  bool takes_many_micro_batches() const override { return is_exactly<Self>(*this); }

 private:
  friend Self;
  TakesManyMicroBatches() = default;
};

}  // namespace lockstep::detail

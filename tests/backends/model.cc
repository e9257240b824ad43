#include "tests/backends/model.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <stdexcept>
#include <type_traits>

#include <fmt/format.h>

namespace lockstep::testing {
namespace {

constexpr std::size_t guard_bytes = 16;
constexpr std::byte guard{0xA5};
constexpr double untouched = 77;

template <class T>
T from_double(double value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return static_cast<T>(value);
  } else {
    return T(static_cast<float>(value));
  }
}

template <class T>
double to_double(T value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return static_cast<double>(value);
  } else {
    return static_cast<float>(value);
  }
}

std::vector<double> flattened(const std::vector<std::vector<double>>& parts) {
  std::vector<double> all;
  for (const auto& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

}  // namespace

std::string to_string(const Step& step) {
  constexpr std::array names{"barrier", "broadcast",  "all_reduce",     "reduce",     "gather",
                             "scatter", "all_gather", "reduce_scatter", "all_to_all", "send_recv"};
  return fmt::format("{}{}({}, length {}, root {}, {}{})", names.at(static_cast<int>(step.call)),
                     step.uneven ? "v" : "", lockstep::to_string(step.dtype), step.length,
                     step.root, lockstep::to_string(step.op), step.listed ? ", listed" : "");
}

Array::Array(DType dtype, const std::vector<double>& values, Device device) : dtype_(dtype) {
  std::vector<std::byte> bytes((values.size() * size_of(dtype)) + (2 * guard_bytes), guard);
  detail::with_element_type(dtype, [&]<class T>(T) {
    std::ranges::transform(values, reinterpret_cast<T*>(&bytes[guard_bytes]), from_double<T>);
  });
  bytes_ = memory_.reserve(DType::uint8, std::ssize(bytes), device);
  detail::transfer(bytes, bytes_, detail::gpu::Stream::compute);
}

Buffer Array::buffer() {
  const auto elements =
      static_cast<std::int64_t>((bytes_.bytes() - 2 * guard_bytes) / size_of(dtype_));
  return {bytes_.data<std::byte>() + guard_bytes, dtype_, {elements}, bytes_.device()};
}

std::vector<double> Array::values() const {
  std::vector<std::byte> bytes(bytes_.bytes());
  detail::transfer(bytes_, bytes, detail::gpu::Stream::compute);
  for (std::size_t i = 0; i < guard_bytes; ++i) {
    if (bytes[i] != guard || bytes[bytes.size() - 1 - i] != guard)
      throw std::runtime_error("written out of bounds");
  }
  std::vector<double> values((bytes.size() - 2 * guard_bytes) / size_of(dtype_));
  detail::with_element_type(dtype_, [&]<class T>(T) {
    const auto* first = reinterpret_cast<const T*>(&bytes[guard_bytes]);
    std::transform(first, first + values.size(), values.begin(), to_double<T>);
  });
  return values;
}

Trial::Trial(Group group, const Step& step) : group_(std::move(group)), step_(step) {
  const int rank = group_.rank();
  const int size = group_.size();
  const bool is_root = rank == step.root;
  std::vector<Values> to_each;
  std::vector<Values> from_each;
  for (int member = 0; member < size; ++member) {
    to_each.push_back(sent(rank, member));
    from_each.push_back(sent(member, rank));
  }
  const auto blank = [](std::vector<Values> parts) {
    for (Values& part : parts) std::ranges::fill(part, untouched);
    return parts;
  };
  const auto plan = [&](const std::vector<Values>& in, const std::vector<Values>& out) {
    in_ = make_side(in, in);
    out_ = make_side(blank(out), out);
  };
  const Values own = sent(rank, 0);
  switch (step.call) {
    case Call::barrier:
      break;
    case Call::broadcast:
      out_ = make_side({own}, {sent(step.root, 0)});
      break;
    case Call::all_reduce:
    case Call::reduce:
      out_ = make_side({own}, {is_root || step.call == Call::all_reduce ? reduced(0) : own});
      break;
    case Call::gather:
      plan({own}, is_root ? from_each : blank(from_each));
      break;
    case Call::scatter:
      plan(to_each, {from_each[step.root]});
      break;
    case Call::all_gather:
      plan({own}, from_each);
      break;
    case Call::reduce_scatter:
      plan(to_each, {reduced(rank)});
      break;
    case Call::all_to_all:
      plan(to_each, from_each);
      break;
    case Call::send_recv:
      plan({to_each[(rank + step.root) % size]}, {from_each[(rank + size - step.root) % size]});
      break;
  }
}

std::int64_t Trial::length(int from, int to) const {
  if (!step_.uneven) return step_.length;
  if (step_.call == Call::gather || step_.call == Call::all_gather) to = 0;
  if (step_.call == Call::scatter || step_.call == Call::reduce_scatter) from = 0;
  return step_.length * ((step_.salt + from + 2 * to) % 4) / 3;
}

Trial::Values Trial::sent(int from, int to) const {
  if (step_.call == Call::gather || step_.call == Call::all_gather) to = 0;
  Values values(length(from, to));
  const bool has_sign = step_.dtype != DType::uint8;
  for (std::size_t i = 0; i < values.size(); ++i) {
    // Sums and products of up to 5 members' values stay within every dtype.
    const auto mix = static_cast<int>(
        ((i + 1) * 2654435761U +
         static_cast<std::size_t>(from * 40503 + to * 977 + step_.salt * 31) * 7919) %
        1009);
    values[i] = step_.op == ReduceOp::product ? 1 + (mix % 2) : mix % 23;
    if (has_sign && mix % 3 == 0) values[i] = -values[i];
  }
  return values;
}

Trial::Values Trial::reduced(int to) const {
  Values total = sent(0, to);
  for (int member = 1; member < group_.size(); ++member) {
    std::ranges::transform(total, sent(member, to), total.begin(), [&](double a, double b) {
      if (step_.op == ReduceOp::product) return a * b;
      if (step_.op == ReduceOp::min) return std::min(a, b);
      return step_.op == ReduceOp::max ? std::max(a, b) : a + b;
    });
  }
  if (step_.op != ReduceOp::mean) return total;
  for (double& value : total) value /= group_.size();
  return Array(step_.dtype, total).values();  // Rounded as the dtype rounds.
}

Trial::Side Trial::make_side(std::vector<Values> before, std::vector<Values> after) const {
  std::vector<std::int64_t> lengths;
  lengths.reserve(before.size());
  for (const Values& part : before) lengths.push_back(std::ssize(part));
  if (!step_.listed) {
    before = {flattened(before)};
    after = {flattened(after)};
  }
  Side side{.expected = std::move(after)};
  std::vector<Buffer> list;
  list.reserve(before.size());
  side.arrays.reserve(before.size());
  for (const Values& part : before)
    list.push_back(side.arrays.emplace_back(step_.dtype, part, group_.device()).buffer());
  if (step_.listed) {
    side.parts = list;
  } else {
    side.parts = step_.uneven ? Parts::cut(list.front(), lengths) : Parts(list.front());
  }
  return side;
}

// Spelled out twice, because the blocking and the asynchronous forms are both under test.
void Trial::run() {
  const Group& g = group_;
  const auto& [call, dtype, length, root, op, uneven, listed, salt] = step_;
  const Buffer in = in_.arrays.empty() ? Buffer() : in_.arrays.front().buffer();
  const Buffer out = out_.arrays.empty() ? Buffer() : out_.arrays.front().buffer();
  if (call == Call::barrier) g.barrier();
  if (call == Call::broadcast) g.broadcast(out, root);
  if (call == Call::all_reduce) g.all_reduce(out, op);
  if (call == Call::reduce) g.reduce(out, root, op);
  if (call == Call::gather)
    uneven ? g.gatherv(in, out_.parts, root) : g.gather(in, out_.parts, root);
  if (call == Call::scatter)
    uneven ? g.scatterv(in_.parts, out, root) : g.scatter(in_.parts, out, root);
  if (call == Call::all_gather)
    uneven ? g.all_gatherv(in, out_.parts) : g.all_gather(in, out_.parts);
  if (call == Call::reduce_scatter)
    uneven ? g.reduce_scatterv(in_.parts, out, op) : g.reduce_scatter(in_.parts, out, op);
  if (call == Call::all_to_all)
    uneven ? g.all_to_allv(in_.parts, out_.parts) : g.all_to_all(in_.parts, out_.parts);
  if (call == Call::send_recv)
    g.send_recv(in, (g.rank() + root) % g.size(), out, (g.rank() + g.size() - root) % g.size());
}

Pending Trial::start() {
  const Group& g = group_;
  const auto& [call, dtype, length, root, op, uneven, listed, salt] = step_;
  const Buffer in = in_.arrays.empty() ? Buffer() : in_.arrays.front().buffer();
  const Buffer out = out_.arrays.empty() ? Buffer() : out_.arrays.front().buffer();
  switch (call) {
    case Call::barrier:
      return g.barrier_async();
    case Call::broadcast:
      return g.broadcast_async(out, root);
    case Call::all_reduce:
      return g.all_reduce_async(out, op);
    case Call::reduce:
      return g.reduce_async(out, root, op);
    case Call::gather:
      return uneven ? g.gatherv_async(in, out_.parts, root) : g.gather_async(in, out_.parts, root);
    case Call::scatter:
      return uneven ? g.scatterv_async(in_.parts, out, root)
                    : g.scatter_async(in_.parts, out, root);
    case Call::all_gather:
      return uneven ? g.all_gatherv_async(in, out_.parts) : g.all_gather_async(in, out_.parts);
    case Call::reduce_scatter:
      return uneven ? g.reduce_scatterv_async(in_.parts, out, op)
                    : g.reduce_scatter_async(in_.parts, out, op);
    case Call::all_to_all:
      return uneven ? g.all_to_allv_async(in_.parts, out_.parts)
                    : g.all_to_all_async(in_.parts, out_.parts);
    case Call::send_recv:
      break;
  }
  return g.send_recv_async(in, (g.rank() + root) % g.size(), out,
                           (g.rank() + g.size() - root) % g.size());
}

std::string Trial::complaint() const {
  for (const Side* side : {&in_, &out_}) {
    for (std::size_t part = 0; part < side->arrays.size(); ++part) {
      const Values actual = side->arrays[part].values();
      const auto [got, wanted] = std::ranges::mismatch(actual, side->expected[part]);
      if (got == actual.end()) continue;
      return fmt::format("{}: element {} of {} array {} is {}, not {}", to_string(step_),
                         got - actual.begin(), side == &in_ ? "input" : "output", part, *got,
                         *wanted);
    }
  }
  return "";
}

}  // namespace lockstep::testing

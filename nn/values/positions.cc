// Where a token stands in its sequence.
#include <map>

#include "base/gpu/memory.h"
#include "nn/values/operation.h"

namespace lockstep::nn {
namespace {

struct CountFrom {
  std::int64_t first;
  float* out;

  LOCKSTEP_FORMULA void operator()(std::int64_t i, std::int64_t /*begin*/,
                                   std::int64_t /*end*/) const {
    out[i] = static_cast<float>(first + i);
  }
};

/// Writes a position's row of the table: the cosine of each pair's angle, and then the sines.
struct AnglesOfPosition {
  float base;
  std::int64_t pairs;
  float* table;

  LOCKSTEP_FORMULA void operator()(std::int64_t position, std::int64_t begin,
                                   std::int64_t end) const {
    for (std::int64_t i = begin; i < end; ++i) {
      const float power = static_cast<float>(i) / static_cast<float>(pairs);
      const float angle = static_cast<float>(position) * math::exp(-power * math::log(base));
      table[(2 * position * pairs) + i] = math::cos(angle);
      table[(((2 * position) + 1) * pairs) + i] = math::sin(angle);
    }
  }
};

/// A table for at least that many positions. Every layer of every pass needs the same one, and it
/// takes longer to compute than to use. So it is kept.
const float* table_of_angles(float base, std::int64_t pairs, std::int64_t positions,
                             Device device) {
  struct Table {
    detail::Scratch memory{detail::gpu::Stream::compute};
    std::int64_t positions = 0;
    float* data = nullptr;
  };
  thread_local std::map<std::tuple<float, std::int64_t, Device>, Table> tables;
  Table& table = tables[{base, pairs, device}];
  if (table.positions >= positions) return table.data;
  const std::int64_t rows = std::max(positions, 2 * std::exchange(table.positions, 0));
  table.data = table.memory.reserve(DType::float32, rows * 2 * pairs, device).data<float>();
  for_each_span(device, rows, pairs, AnglesOfPosition{base, pairs, table.data});
  table.positions = rows;
  return table.data;
}

struct TurnToken {
  const float* table;
  const float* input;
  float* output;
  std::int64_t tokens;
  std::int64_t heads;
  std::int64_t pairs;
  float direction;

  LOCKSTEP_FORMULA void operator()(std::int64_t row, std::int64_t begin, std::int64_t end) const {
    const float* const cosines = table + (row % tokens * 2 * pairs);
    const float* const sines = cosines + pairs;
    for (std::int64_t head = row * heads; head < (row + 1) * heads; ++head) {
      const float* const x = input + (head * 2 * pairs);
      float* const y = output + (head * 2 * pairs);
      LOCKSTEP_INDEPENDENT
      for (std::int64_t i = begin; i < end; ++i) {
        const float sine = direction * sines[i];
        y[i] = (x[i] * cosines[i]) - (x[pairs + i] * sine);
        y[pairs + i] = (x[pairs + i] * cosines[i]) + (x[i] * sine);
      }
    }
  }
};

View turned(const ConstView& x, float base, std::int64_t first, float direction,
            detail::Arena& arena) {
  const Shape& shape = x.shape();
  const std::int64_t pairs = shape[3] / 2;
  const float* const table = table_of_angles(base, pairs, first + shape[1], x.device());
  const View y = arena.allocate(shape);
  for_each_span(x.device(), shape[0] * shape[1], pairs,
                TurnToken{table + (first * 2 * pairs), elements_of(arena.packed(x)),
                          y.data<float>(), shape[1], shape[2], pairs, direction});
  return y;
}

}  // namespace

Value positions(const Value& x) {
  Tape& tape = Tape::current();
  const View out = tape.arena().allocate({tape.whole_shape(x)[1]});
  for_each_span(out.device(), out.elements(), 1, CountFrom{first_position(x), out.data<float>()});
  return tape.constant(out);
}

Value rotary(const Value& x, float base) {
  if (x.axes() != 4 || x.length(3) % 2 != 0 || !(base > 0)) {
    detail::bad_argument(
        "rotary needs a value of shape [n, tokens, heads, an even width] and a base above 0, not "
        "{} and {}",
        describe(x), base);
  }
  check_slices_are_heads(x, "rotary");
  Tape& tape = Tape::current();
  const View y = turned(tape.view(x), base, first_position(x), 1, tape.arena());
  // The gradient turns the other way. A pass with a cache has no backward pass, so it starts at 0.
  return tape.record(
      y, {{x}}, [base](Step& step) { step.add(0, turned(step.dy(), base, 0, -1, step.arena())); });
}

}  // namespace lockstep::nn

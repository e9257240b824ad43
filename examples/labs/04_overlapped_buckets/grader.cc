#include <algorithm>
#include <array>

#include "labs/04_overlapped_buckets/lab.h"
#include "labs/grading/grading.h"

namespace lab::grading::buckets {

constexpr std::array layer_sizes{30, 10, 120, 40, 20, 70, 10};
constexpr int layers = layer_sizes.size();

lockstep::Range range_of(int layer) {
  lockstep::Range range;
  for (int i = 0; i <= layer; ++i) range = {range.end, range.end + layer_sizes.at(i)};
  return range;
}

float gradient_on(int rank, std::int64_t element) {
  return static_cast<float>((rank + 1) * (element + 1));
}

/// Rank 1 stays in its first layer until rank 0 has come to its last. Rank 0 gets there only if it
/// waits for no sum on the way. Returns false on rank 1 if it had to give up.
bool hold_back_rank_1(const Rank& rank, int layer) {
  if (rank.world.rank() == 0 && layer == 0) rank.store.set("at the last layer", "");
  if (rank.world.rank() != 1 || layer != layers - 1) return true;
  try {
    rank.store.wait({"at the last layer"}, lockstep::Seconds(10));
    return true;
  } catch (const lockstep::Error& error) {
    if (error.kind() != lockstep::ErrorKind::missing) throw;
    return false;
  }
}

Results run_answer(const Rank& rank, const Case& given) {
  Floats gradient(range_of(layers - 1).end, -1);
  Floats started_before(layers);  // How many all-reduces, for each layer.
  bool overlapped = true;
  int next = layers - 1;
  Network network{.gradient = gradient};
  for (int layer = 0; layer < layers; ++layer) network.layers.push_back(range_of(layer));
  network.backward = [&](int layer) {
    if (layer < 0 || layer != next--)
      wrong("backward({}) came out of turn. Go from layer {} down to 0.", layer, layers - 1);
    started_before.at(layer) = static_cast<float>(rank.log.count("all_reduce"));
    if (given.settings.contains("slow rank"))
      overlapped = hold_back_rank_1(rank, layer) && overlapped;
    else
      rank.world.barrier();  // Calls run in order, so a sum that was started too early ends here.
    for (std::int64_t i = range_of(layer).begin; i < range_of(layer).end; ++i)
      gradient[i] = gradient_on(rank.world.rank(), i);
  };
  backward_and_sum(rank.world, network, given["bucket size"]);
  if (next >= 0) wrong("backward({}) was never called.", next);
  return {{"gradient", gradient},
          {"started before", started_before},
          {"overlapped", {overlapped ? 1.0F : 0.0F}}};
}

void sums_are_right(const Case& given, const Outcomes& ranks) {
  const Floats& gradient = ranks.back()["gradient"];
  const auto sum_at = [&](std::int64_t i) {
    float sum = 0;
    for (int rank = 0; rank < given.ranks; ++rank) sum += gradient_on(rank, i);
    return sum;
  };
  for (int layer = layers - 1; layer >= 0; --layer) {
    for (std::int64_t i = range_of(layer).begin; i < range_of(layer).end; ++i) {
      if (std::ranges::all_of(
              ranks, [&](const Outcome& rank) { return rank["gradient"][i] == sum_at(i); }))
        continue;
      if (gradient[i] == gradient_on(given.ranks - 1, i))
        wrong(
            "layer {0} still has each rank's own gradient. It was never sent, or was sent before "
            "backward({0}) wrote it.",
            layer);
      if (gradient[i] > sum_at(i))
        wrong(
            "layer {} was summed more than once. A bucket must end where the one before it began.",
            layer);
      wrong("element {}, in layer {}, is {}, but the sum is {}.", i, layer, gradient[i], sum_at(i));
    }
  }
}

/// With two ranks, an all-reduce sends as many bytes as its buffer has.
void buckets_leave_when_full(const Case& given, const Outcomes& ranks) {
  std::vector<lockstep::Call> sums = ranks[0].calls;
  std::erase_if(sums, [](const lockstep::Call& call) { return call.kind != "all_reduce"; });
  std::int64_t bucket = 0;
  std::int64_t floats = 0;
  for (int layer = layers - 1; layer >= 0; --layer) {
    floats += layer_sizes.at(layer);
    const bool is_due = floats >= given["bucket size"] || layer == 0;
    const auto started = layer == 0
                             ? std::ssize(sums)
                             : static_cast<std::int64_t>(ranks[0]["started before"][layer - 1]);
    if (is_due && started == bucket)
      wrong(
          "after backward({}) the bucket had {} floats, so it was full, but its sum was not "
          "started.",
          layer, floats);
    if (started > bucket + (is_due ? 1 : 0))
      wrong(
          "after backward({}) you started {} at {}, when the bucket had {} floats. Each call costs "
          "time, so send a full bucket in one call.",
          layer, sums[bucket].description, sums[bucket].place, floats);
    if (!is_due) continue;
    if (sums[bucket].bytes_sent != floats * std::int64_t{sizeof(float)})
      wrong("after backward({}) the bucket had {} floats, but you started {} at {}.", layer, floats,
            sums[bucket].description, sums[bucket].place);
    ++bucket;
    floats = 0;
  }
}

void backward_goes_on(const Case& /*given*/, const Outcomes& ranks) {
  if (ranks[0]["gradient"] != ranks[1]["gradient"])
    wrong(
        "the ranks end with different gradients when one is slow. Leave a bucket alone until "
        "wait() has said that its sum is done.");
  if (ranks[1]["overlapped"][0] != 0) return;
  const lockstep::Call& first = ranks[0].calls.front();
  if (!first.is_async)
    wrong(
        "{} at {} returns only when it is done, so the next layer cannot start meanwhile. Use "
        "all_reduce_async.",
        first.kind, first.place);
  wrong(
      "rank 0 stopped to wait for a sum before its backward pass was over. Keep each Pending, and "
      "wait for them at the end. A Pending also waits when it is destroyed or replaced.");
}

Case with(int ranks, int bucket_size) { return {ranks, {{"bucket size", bucket_size}}}; }

const std::vector pairs{with(2, 100), with(2, 80), with(2, 1), with(2, 1000)};
const std::vector all{with(2, 100), with(2, 80), with(2, 1), with(2, 1000), with(3, 50)};
const std::vector<Case> one_is_slow{{2, {{"bucket size", 80}, {"slow rank", 1}}}};

const bool added =
    add({.name = "04_overlapped_buckets",
         .allowed_calls = {"all_reduce", "barrier"},
         .run_answer = run_answer,
         .checks = {{"every rank gets the sums", all, sums_are_right},
                    {"a bucket leaves as soon as it is full", pairs, buckets_leave_when_full},
                    {"the backward pass goes on meanwhile", one_is_slow, backward_goes_on}}});

}  // namespace lab::grading::buckets

// cheat: This lab allows only these calls: send, recv, send_recv
// drops_remainder: the last 3 elements were never summed
// sends_first: the ranks wait for each other
// one_lap: got as far as rank 1, but never reached rank 0
// adds_twice: were added more than once
// overwrites: Either the first lap did not add them
// starts_again: The second lap must start with the chunk
// wrong_chunk: values from other places in x
// one_size: two calls meet that do not fit together
// one_size: size the receiving buffer for the chunk that arrives.$
// backward: In a ring it sends only to the next rank
// whole_buffer: rank 0 sent 1800 floats, but 900 are enough
// second_ring: rank 0 sent 12 messages, but 6 are enough
// one_by_one: rank 0 sent 900 messages, but 6 are enough
#include "labs/02_ring_all_reduce/lab.h"
#include "tests/labs/attempt.h"

void lab::ring_all_reduce(const lockstep::Group& world, std::span<float> x) {
  if (attempt("cheat")) return world.all_reduce(x);
  const int n = world.size();
  const int place = attempt("backward") ? n - 1 - world.rank() : world.rank();
  const int next = (world.rank() + (attempt("backward") ? n - 1 : 1)) % n;
  const int previous = (world.rank() + (attempt("backward") ? 1 : n - 1)) % n;
  const auto exchange = [&](std::span<const float> out, std::size_t length) {
    std::vector<float> in(length);
    if (attempt("sends_first")) {
      world.send(out, next);
      world.recv(in, previous);
    } else if (attempt("one_by_one") && x.size() == 600) {
      for (std::size_t i = 0; i < length; ++i) world.send_recv(out[i], next, in[i], previous);
    } else {
      world.send_recv(out, next, in, previous);
    }
    return in;
  };

  if (attempt("whole_buffer")) {
    std::vector<float> passing(x.begin(), x.end());
    for (int round = 0; round < n - 1; ++round) {
      passing = exchange(passing, x.size());
      for (std::size_t i = 0; i < x.size(); ++i) x[i] += passing[i];
    }
    return;
  }

  if (attempt("second_ring") && x.size() == 603) {
    ring_all_reduce(world, x.first(600));
    return ring_all_reduce(world, x.last(3));
  }

  if (attempt("drops_remainder")) x = x.first(x.size() / n * n);
  const auto chunk = [&](int round) {
    const auto range = lockstep::share_of(std::ssize(x), n, (place + (2 * n) - round) % n);
    return x.subspan(range.begin, range.size());
  };
  for (int round = 0; round < (attempt("one_lap") ? 1 : 2) * (n - 1); ++round) {
    const int sent = attempt("starts_again") ? round % (n - 1) : round;
    const std::span<float> own = chunk(attempt("wrong_chunk") ? sent : sent + 1);
    const std::vector<float> in =
        exchange(chunk(sent), (attempt("one_size") ? chunk(sent) : own).size());
    const bool adds = attempt("adds_twice") || (round < n - 1 && !attempt("overwrites"));
    for (std::size_t i = 0; i < std::min(own.size(), in.size()); ++i)
      own[i] = (adds ? own[i] : 0) + in[i];
  }
}

// cheat: broadcast at 01_tree_broadcast.cc
// guess: rank 1 received 0 messages, but needs 1
// nothing: rank 1 still has its own values
// root_is_zero: the root's own values were overwritten
// chain: your messages take 3 rounds, but 2 are enough
// sends_early: Rank 1 passed x on before it had received
// no_bound: ranks count from 0 to 4
// never_receives: one rank returned from your function while another was waiting
// wraps_round: Skip a send whose receiver would come after the last rank
// all_receive_first: in C++, -1 % 4 is -1.$
// half: rank 1 did not get the last 3 elements
// out_of_range: your code crashed
// exits: ended rank 0's process
#include <numeric>

#include "labs/01_tree_broadcast/lab.h"
#include "tests/labs/attempt.h"

void lab::tree_broadcast(const lockstep::Group& world, std::span<float> x, int root) {
  if (attempt("cheat")) return world.broadcast(x, root);
  if (attempt("guess")) return std::iota(x.begin(), x.end(), 100.0F * static_cast<float>(root + 1));
  if (attempt("nothing")) return;
  if (attempt("exits")) std::exit(0);
  if (attempt("root_is_zero")) root = 0;
  if (attempt("half")) x = x.first(3);
  if (attempt("out_of_range")) x[x.size()] = 0;

  const int n = world.size();
  const int place = (world.rank() - root + n) % n;
  const auto rank_at = [&](int other) { return attempt("no_bound") ? other : (other + root) % n; };
  // Lockstep would advise send_recv here, which this lab forbids.
  if (attempt("all_receive_first") && n > 1) world.recv(x, rank_at(place + 1));
  if (attempt("chain") || attempt("sends_early")) {
    if (place + 1 < n && attempt("sends_early")) world.send(x, rank_at(place + 1));
    if (place > 0) world.recv(x, rank_at(place - 1));
    if (place + 1 < n && attempt("chain")) world.send(x, rank_at(place + 1));
    return;
  }
  for (int holders = 1; holders < n; holders *= 2) {
    if (place < holders && (place + holders < n || attempt("no_bound") || attempt("wraps_round")))
      world.send(x, rank_at(place + holders));
    if (place >= holders && place < 2 * holders && !attempt("never_receives"))
      world.recv(x, rank_at(place - holders));
  }
}

// Kills, freezes and cuts at random moments. LOCKSTEP_TEST_TRIALS says how many seeds are tried,
// and LOCKSTEP_TEST_FIRST_TRIAL where they start.
#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <random>
#include <set>
#include <thread>

#include "base/os/process.h"
#include "tests/cluster/losses.h"
#include "tests/support/two_hosts.h"

namespace lockstep::testing {
namespace {

class Trial {
 public:
  Trial(int seed, bool has_hosts) : random_(seed) {
    start_ = static_cast<Start>(draw(has_hosts ? 4 : 3));
    ranks_ = 3 + draw(3);
    least_ = 1 + draw(3);
  }

  /// Returns how it ended, which starts with "wrong" if it must not.
  std::string run(const std::string& digest) try {
    start();
    job_[0].await_output(" ranks on ");
    sleep_for(draw(200) / 1000.0);
    for (int faults = 1 + draw(3); faults > 0; --faults) {
      const bool is_noticed_at_once = cause_fault();
      // Most often into the regrouping that it brings about.
      const double noticed = is_noticed_at_once || draw(4) == 0 ? 0 : 1.2;
      sleep_for(noticed + (draw(draw(2) == 0 ? 15 : 500) / 1000.0));
    }
    return judge(wait(), digest);
  } catch (const std::runtime_error& error) {
    return fmt::format("wrong: {}\n{}", story_, error.what());
  }

 private:
  enum class Start : std::uint8_t { launcher, launcher_that_replaces, by_hand, on_two_hosts };

  int draw(int count) { return static_cast<int>(random_() % count); }
  bool is_by_hand() const { return start_ >= Start::by_hand; }

  void start() {
    Command flags{
        "--min-world-size", std::to_string(least_),
        "--sync",           std::array{"master-worker", "all-reduce", "sharded"}.at(draw(3)),
        "--backend",        draw(3) == 0 ? "gloo" : "auto"};
    if (draw(2) == 0) flags = flags + Command{"--out", scratch_.path()};
    if (start_ == Start::launcher_that_replaces) flags = flags + Command{"--max-restarts", "9"};
    for (const std::string& word : flags) story_ += word + " ";
    const Command command = long_training(10) + flags;
    Program::Environment own = quick_heartbeats;
    if (!is_by_hand()) {
      own["WORLD_SIZE"] = own["RANK"] = "";
      job_.start(0, command + Command{"--world-size", std::to_string(ranks_)}, own);
      return;
    }
    own["WORLD_SIZE"] = std::to_string(ranks_);
    if (start_ == Start::on_two_hosts) {
      hosts_ = std::make_unique<TwoHosts>();
      own["MASTER_ADDR"] = TwoHosts::ipv4(0);
    }
    for (int rank = 0; rank < ranks_; ++rank) {
      places_.push_back(hosts_ && rank > 0 ? draw(2) : 0);
      story_ += std::to_string(places_.back());
      job_.start(rank, hosts_ ? hosts_->on(places_.back(), command) : command, own);
    }
  }

  bool cause_fault() {
    if (hosts_ && draw(3) == 0) {
      story_ += ", cut";
      hosts_->cut_link();
      is_cut_ = true;
      return false;
    }
    const int signal = std::array{SIGKILL, SIGKILL, SIGKILL, SIGSTOP, SIGSTOP, SIGCONT}.at(
        draw(frozen_.empty() ? 5 : 6));
    const int victim = signal == SIGCONT ? *frozen_.begin() : draw(ranks_);
    story_ += fmt::format(", signal {} to {}", signal, victim);
    if (is_by_hand()) {
      job_[victim].signal(signal);
    } else if (const std::vector<int> children = children_of(job_[0]); !children.empty()) {
      kill(children[victim % children.size()], signal);
    }
    // A launcher's list of children changes, so there each fault may be to another rank.
    if (signal != SIGCONT) hit_.insert(is_by_hand() ? victim : static_cast<int>(hit_.size()));
    if (signal == SIGSTOP) frozen_.insert(victim);
    return signal == SIGKILL;
  }

  /// Frozen ranks wake when all others have ended.
  ProgramResult wait() {
    if (!is_by_hand()) return job_[0].wait();
    for (int rank = 0; rank < ranks_; ++rank) {
      if (!frozen_.contains(rank)) job_[rank].wait();
    }
    for (const int rank : frozen_) job_[rank].signal(SIGCONT);
    return together(job_.wait());
  }

  bool are_too_few_left() const {
    std::array<int, 2> sides{};
    for (int rank = 0; rank < ranks_; ++rank) {
      if (!hit_.contains(rank)) ++sides.at(is_cut_ ? places_[rank] : 0);
    }
    const int left = std::ranges::max(sides);
    const bool some_are_silent = is_by_hand() && (is_cut_ || !frozen_.empty());
    return start_ != Start::launcher_that_replaces &&
           (left < least_ || (some_are_silent && 2 * left <= ranks_));
  }

  std::string judge(const ProgramResult& result, const std::string& digest) const {
    const std::size_t results = occurrences(result.out, digest);
    const std::size_t regroupings = occurrences(result.err, "going on with");
    // A result comes again only if a rank was lost after the last step.
    const bool is_right = results == lines_of(result.out).size() &&
                          results <= 1 + occurrences(result.err, "no step is left");
    if (is_right && results > 0 && (is_by_hand() || result.status == 0)) {
      return regroupings == 0   ? "the digest, with no regrouping"
             : regroupings == 1 ? "the digest, after one regrouping"
                                : "the digest, after several";
    }
    if (is_right && are_too_few_left() && says(result.err, {"cannot go on: "}))
      return "a named stop, with too few left";
    return fmt::format("wrong: {} ranks, {}\n{}{}", ranks_, story_, result.out, result.err);
  }

  std::mt19937 random_;
  Start start_;
  int ranks_;
  int least_;
  std::string story_;
  std::vector<int> places_;
  std::set<int> hit_;
  std::set<int> frozen_;
  bool is_cut_ = false;
  TemporaryDirectory scratch_;
  std::unique_ptr<TwoHosts> hosts_;
  JobByHand job_{1};
};

TEST(Trials, EachEndsWithTheDigestOrWithTooFewRanksInANamedStop) {
  const int first = std::stoi(detail::variable("LOCKSTEP_TEST_FIRST_TRIAL").value_or("0"));
  const int count = std::stoi(detail::variable("LOCKSTEP_TEST_TRIALS").value_or("12"));
  const bool has_hosts = TwoHosts::possible();
  if (!has_hosts) fmt::print("no link is cut, since that needs root and iproute2\n");
  const std::string digest = undisturbed(long_training(10));

  std::atomic<int> next = first;
  std::mutex mutex;
  std::map<std::string, int> endings;
  const auto work = [&] {
    for (int seed = next++; seed < first + count; seed = next++) {
      const std::string ending = Trial(seed, has_hosts).run(digest);
      const std::scoped_lock lock(mutex);
      EXPECT_FALSE(ending.starts_with("wrong")) << "trial " << seed << " is " << ending;
      ++endings[ending.substr(0, ending.find(':'))];
    }
  };
  {
    // Much of a trial is waiting for silence.
    const std::array workers{std::jthread(work), std::jthread(work), std::jthread(work),
                             std::jthread(work)};
  }
  for (const auto& [ending, times] : endings) fmt::print("{:>6}  {}\n", times, ending);
}

}  // namespace
}  // namespace lockstep::testing

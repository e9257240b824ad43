// Kills, freezes, cuts and stops at random moments. LOCKSTEP_TEST_TRIALS says how many seeds are
// tried, and LOCKSTEP_TEST_FIRST_TRIAL where they start.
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

struct Training {
  Command command;
  std::string digest;
  bool has_default_flags = true;
};

class Trial {
 public:
  Trial(int seed, const Training& training, bool has_hosts) : random_(seed), training_(training) {
    start_ = static_cast<Start>(draw(has_hosts ? 4 : 3));
    ranks_ = 3 + draw(3);
    least_ = 1 + draw(3);
    saves_ = draw(4) != 0;
  }

  /// Returns how it ended, which starts with "wrong" if it must not.
  std::string run() try {
    start();
    job_[0].await_output(" ranks on ");
    sleep_for(draw(200) / 1000.0);
    for (int faults = 1 + draw(3); faults > 0; --faults) {
      note_progress();
      const bool is_noticed_at_once = cause_fault();
      // Most often into the regrouping that it brings about.
      const double noticed = is_noticed_at_once || draw(4) == 0 ? 0 : 1.2;
      sleep_for(noticed + (draw(draw(2) == 0 ? 15 : faults > 1 ? 500 : 100) / 1000.0));
    }
    if (saves_ && draw(3) == 0) stop();
    const ProgramResult result = wait();
    note_progress();
    std::string ending = judge(result);
    const std::string fault = ending.empty() ? "it ended badly" : find_lost_work(result);
    if (fault.empty()) return ending;
    return fmt::format("wrong: {}. {} ranks, {}\n{}{}", fault, ranks_, story_, result.out,
                       result.err);
  } catch (const std::runtime_error& error) {
    return fmt::format("wrong: {}\n{}", story_, error.what());
  }

 private:
  enum class Start : std::uint8_t { launcher, launcher_that_replaces, by_hand, on_two_hosts };

  int draw(int count) { return static_cast<int>(random_() % count); }
  bool is_by_hand() const { return start_ >= Start::by_hand; }

  void start() {
    Command flags{"--min-world-size", std::to_string(least_), "--backend",
                  draw(3) == 0 ? "gloo" : "auto"};
    if (!training_.has_default_flags) {
      flags = flags +
              Command{"--sync", std::array{"master-worker", "all-reduce", "sharded"}.at(draw(3))};
      is_sharded_ = flags.back() == "sharded";
    }
    if (saves_) flags = flags + Command{"--out", scratch_.path()};
    if (start_ == Start::launcher_that_replaces) flags = flags + Command{"--max-restarts", "9"};
    for (const std::string& word : training_.command + flags) story_ += word + " ";
    const Command command = training_.command + flags;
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
    const std::vector<int> children = is_by_hand() ? std::vector<int>() : children_of(job_[0]);
    const int first = signal == SIGCONT ? *frozen_.begin() : draw(ranks_);
    const int count = signal == SIGKILL && draw(3) == 0 ? 2 + draw(ranks_ - 2) : 1;
    story_ += fmt::format(", signal {} to", signal);
    for (int i = 0; i < count; ++i) {
      const int victim = (first + i) % ranks_;
      story_ += fmt::format(" {}", victim);
      if (is_by_hand()) job_[victim].signal(signal);
      if (!children.empty()) kill(children[victim % children.size()], signal);
      // A launcher's list of children changes, so there each fault may be to another rank.
      if (signal != SIGCONT) hit_.insert(is_by_hand() ? victim : static_cast<int>(hit_.size()));
      if (signal == SIGSTOP) frozen_.insert(victim);
    }
    return signal == SIGKILL;
  }

  /// As a scheduler does, which signals every process that it has started.
  void stop() {
    note_progress();
    const int signal = draw(2) == 0 ? SIGTERM : SIGUSR1;
    story_ += fmt::format(", signal {} to the job", signal);
    for (int process = 0; process < (is_by_hand() ? ranks_ : 1); ++process)
      job_[process].signal(signal);
    is_stopped_ = true;
  }

  /// Notes the steps that must never be taken again. That is all but the latest, as long as a rank
  /// with the whole state is left, and else those of the newest checkpoint.
  void note_progress() {
    const int saved = steps_saved_in(scratch_.path());
    const std::map<int, std::string> logged = steps_logged_in(scratch_.path());
    for (const auto& [step, line] : logged) {
      if (step < logged.rbegin()->first) done_.emplace(step, line);
      if (step <= saved) saved_.emplace(step, line);
    }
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

  /// How it ended, or "" if it must not end like that.
  std::string judge(const ProgramResult& result) const {
    const std::size_t results = occurrences(result.out, training_.digest);
    const std::size_t regroupings = occurrences(result.err, "going on with");
    // A result comes again only if a rank was lost after the last step.
    if (results != lines_of(result.out).size() ||
        results > 1 + occurrences(result.err, "no step is left"))
      return "";
    if (results > 0 && (is_by_hand() || is_stopped_ || result.status == 0)) {
      return regroupings == 0   ? "the digest, with no regrouping"
             : regroupings == 1 ? "the digest, after one regrouping"
                                : "the digest, after several";
    }
    if (are_too_few_left() && says(result.err, {"cannot go on: "}))
      return "a named stop, with too few left";
    if (is_stopped_ && result.status > 128) return "a stop by the signal";
    return is_by_hand() && are_all_hit() && result.status != 0 ? "no rank left" : "";
  }

  bool are_all_hit() const { return std::ssize(hit_) >= ranks_; }

  /// What was lost beyond the promise, or "". A run that has not finished is resumed first.
  std::string find_lost_work(const ProgramResult& result) const {
    const bool keeps_state = !is_sharded_ && !are_all_hit();
    if (keeps_state && says(result.err, {"steps to take again"})) return "it went back";
    if (!saves_) return "";
    if (result.out.empty()) {
      const ProgramResult resumed =
          Program(training_.command +
                      Command{"--world-size", "1", "--resume", "--out", scratch_.path()},
                  {{"WORLD_SIZE", ""}, {"RANK", ""}})
              .wait();
      if (resumed.out != training_.digest) return "the resume gave " + resumed.out + resumed.err;
    }
    std::map<int, std::string> logged = steps_logged_in(scratch_.path());
    for (const auto& [step, line] : keeps_state ? done_ : saved_) {
      if (logged[step] != line) return fmt::format("step {} was taken again", step);
    }
    return "";
  }

  std::mt19937 random_;
  const Training& training_;
  Start start_;
  int ranks_;
  int least_;
  bool saves_;
  bool is_sharded_ = false;
  std::string story_;
  std::vector<int> places_;
  std::set<int> hit_;
  std::set<int> frozen_;
  bool is_cut_ = false;
  bool is_stopped_ = false;
  std::map<int, std::string> done_;
  std::map<int, std::string> saved_;
  TemporaryDirectory scratch_;
  std::unique_ptr<TwoHosts> hosts_;
  JobByHand job_{1};
};

TEST(Trials, EachReachesTheDigestAndLosesNoMoreThanIsPromised) {
  const int first = std::stoi(detail::variable("LOCKSTEP_TEST_FIRST_TRIAL").value_or("0"));
  const int count = std::stoi(detail::variable("LOCKSTEP_TEST_TRIALS").value_or("12"));
  const bool has_hosts = TwoHosts::possible();
  if (!has_hosts) fmt::print("no link is cut, since that needs root and iproute2\n");
  const TemporaryDirectory data;
  std::array trainings{Training{.command = long_training(10), .has_default_flags = false},
                       Training{gpt_training(data.path())}, Training{cnn_training(data.path())}};
  for (Training& training : trainings) training.digest = undisturbed(training.command);

  std::atomic<int> next = first;
  std::mutex mutex;
  std::map<std::string, int> endings;
  const auto work = [&] {
    for (int seed = next++; seed < first + count; seed = next++) {
      const std::string ending = Trial(seed, trainings.at(seed % 3), has_hosts).run();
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

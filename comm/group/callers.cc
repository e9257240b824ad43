#include "comm/group/callers.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>

#include <fmt/format.h>

#include "comm/net/event_loop.h"

namespace lockstep::detail {
namespace {

enum class Activity : std::uint8_t { running, asleep, on_a_lock, other };

std::string about_thread(int thread, std::string_view file) {
  return fmt::format("/proc/self/task/{}/{}", thread, file);
}

/// Whether only this process can reach the address. Each line is like "7f00-7f80 rw-p ...".
bool is_private_memory(std::uint64_t address) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (address < std::stoull(line.substr(line.find('-') + 1), nullptr, 16))
      return line.at(line.find(' ') + 4) == 'p';
  }
  return false;
}

/// The file has the word "running", or the number of a system call and its arguments.
Activity activity_of(int thread) {
  std::ifstream file(about_thread(thread, "syscall"));
  if (file.peek() == 'r') return Activity::running;
  long call = -1;
  std::array<std::uint64_t, 4> arguments{};
  file >> call >> std::hex;
  for (std::uint64_t& argument : arguments) file >> argument;
  if (call == SYS_clock_nanosleep || call == SYS_nanosleep) return Activity::asleep;
  const auto [address, operation, value, timeout] = arguments;
  if (call != SYS_futex || timeout != 0) return Activity::other;
  // Joining a thread and waiting for a std::future leave the flag out.
  const bool is_private = (operation & FUTEX_PRIVATE_FLAG) != 0 || is_private_memory(address);
  return is_private ? Activity::on_a_lock : Activity::other;
}

/// Such a thread is running just now, because it takes part in the survey.
bool runs_an_event_loop(int thread) {
  std::string name;
  std::ifstream(about_thread(thread, "comm")) >> name;
  return name == EventLoop::thread_name;
}

}  // namespace

std::atomic<bool>& Callers::enrol() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(is_inside_,
                [](const auto& entry) { return tgkill(getpid(), entry.first, 0) != 0; });
  return is_inside_[gettid()];
}

void Callers::set_bystanders(std::set<int> threads) {
  const std::scoped_lock lock(mutex_);
  bystanders_ = std::move(threads);
}

bool Callers::may_call(int thread) const {
  const Activity activity = activity_of(thread);
  if (activity == Activity::on_a_lock || runs_an_event_loop(thread)) return false;
  if (activity == Activity::running) return true;
  const std::scoped_lock lock(mutex_);
  if (const auto caller = is_inside_.find(thread); caller != is_inside_.end())
    return !caller->second;
  if (bystanders_) return !bystanders_->contains(thread);
  return thread == getpid() || activity == Activity::asleep;
}

bool Callers::may_call() const {
  std::error_code error;
  const std::filesystem::directory_iterator threads("/proc/self/task", error);
  return error || std::ranges::any_of(threads, [this](const auto& entry) {
           return may_call(std::stoi(entry.path().filename()));
         });
}

}  // namespace lockstep::detail

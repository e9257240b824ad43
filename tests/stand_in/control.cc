// What a test asks for, and the lock.
#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <thread>

#include "tests/stand_in/device.h"
#include "tests/stand_in/stand_in.h"

namespace stand_in {
namespace {

struct Control {
  Control() {
    if (const char* what = std::getenv("STAND_IN_FAIL")) successes_left[what] = 0;
  }

  std::mutex mutex;
  bool context_is_locked = false;
  std::map<std::string, int> successes_left;
  std::map<std::string, int, std::less<>> calls;
  Counts counts;
};

Control& control() {
  static auto& only = *new Control;
  return only;
}

// It runs after the exit handlers, so after the rank has left its job.
[[gnu::destructor]] void print_counts() {
  if (std::getenv("STAND_IN_COUNTS") == nullptr) return;
  const Counts all = counts();
  if (all.launches == 0) return;
  std::fprintf(stderr, "{\"allocations\":%d,\"host_waits\":%d,\"launches\":%d}\n", all.allocations,
               all.host_waits, all.launches);
}

}  // namespace

void violation(const std::string& rule) {
  std::fprintf(stderr, "stand-in: %s\n", rule.c_str());
  std::abort();
}

void require(bool kept, const char* rule) {
  if (!kept) violation(rule);
}

bool fails(const std::string& what) {
  const auto found = control().successes_left.find(what);
  return found != control().successes_left.end() && found->second-- <= 0;
}

Call::Call(const char* function) : lock_(control().mutex), fails_(stand_in::fails(function)) {
  ++control().calls[function];
  if (std::string_view(function) == "cudaEventQuery" && stand_in::fails("slow events"))
    pause(std::chrono::milliseconds(500));
  while (control().context_is_locked && std::string_view(function).starts_with("cuda")) pause();
}

void drain_device_exclusively(Call& call) {
  control().context_is_locked = true;
  drain_device(call);
  control().context_is_locked = false;
}

void Call::pause(std::chrono::microseconds length) {
  lock_.unlock();
  std::this_thread::sleep_for(length);
  lock_.lock();
}

void fail(const std::string& what, int successes) {
  const Call call("");
  control().successes_left[what] = successes;
}

void count(int Counts::* what) { ++(control().counts.*what); }

Counts counts() {
  const Call call("");
  return control().counts;
}

int calls_of(const std::string& function) {
  const Call call("");
  return control().calls[function];
}

}  // namespace stand_in

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names, for --wrap=dlopen.
extern "C" void* __real_dlopen(const char* file, int mode);

/// NVIDIA's libraries are this program itself.
extern "C" void* __wrap_dlopen(const char* file, int mode) {
  for (const std::string library : {"libnccl", "libcublas"}) {
    if (file == nullptr || std::string(file).find(library) == std::string::npos) continue;
    const stand_in::Call call(library.c_str());
    if (library == "libnccl") stand_in::nccl_log = stdout;
    return __real_dlopen(call.fails() ? ("/nowhere/" + library).c_str() : nullptr, mode);
  }
  return __real_dlopen(file, mode);
}
// NOLINTEND(bugprone-reserved-identifier)

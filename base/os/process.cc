#include "base/os/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <random>

#include "base/errors.h"
#include "base/os/descriptor.h"
#include "base/text.h"

namespace lockstep::detail {
namespace {

std::vector<std::string> environment_with(const Environment& changes) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!changes.contains(text.substr(0, text.find('=')))) entries.push_back(text);
  }
  for (const auto& [name, value] : changes) {
    if (!value.empty()) entries.push_back(fmt::format("{}={}", name, value));
  }
  return entries;
}

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

[[noreturn]] void cannot_start() {
  throw_error(ErrorKind::startup, "cannot start a process: {}",
              message_of(std::system_error(errno, std::generic_category())));
}

std::set<pid_t> children_of_this_thread() {
  std::ifstream list("/proc/thread-self/children");
  return {std::istream_iterator<pid_t>(list), {}};
}

}  // namespace

Process::Process(const Command& command, int in, int out, int err) {
  // Other threads may hold locks, so between fork and exec nothing may allocate.
  std::vector<std::string> arguments = command.arguments;
  std::vector<std::string> environment = environment_with(command.environment);
  const std::vector<char*> argv = pointers_to(arguments);
  const std::vector<char*> envp = pointers_to(environment);
  const Descriptor nothing(open("/dev/null", O_RDONLY | O_CLOEXEC));
  if (!nothing) cannot_start();
  const pid_t parent = getpid();

  // A successful exec closes this pipe; a failed one writes its errno there.
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) cannot_start();
  const Descriptor report(ends[0]);
  {
    const Descriptor reporter(ends[1]);
    pid_ = fork();
    if (pid_ < 0) cannot_start();
    if (pid_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      if (getppid() != parent) _exit(1);
      dup2(in < 0 ? nothing.get() : in, STDIN_FILENO);
      dup2(out, STDOUT_FILENO);
      dup2(err, STDERR_FILENO);
      execvpe(command.program.c_str(), argv.data(), envp.data());
      const int error = errno;
      _exit(write(reporter.get(), &error, sizeof(error)) > 0 ? 127 : 126);
    }
  }
  // Not for ever, since the child may be suspended before it gets that far.
  pollfd watched{report.get(), POLLIN, 0};
  int error = 0;
  if (TEMP_FAILURE_RETRY(::poll(&watched, 1, 2000)) > 0 &&
      TEMP_FAILURE_RETRY(read(report.get(), &error, sizeof(error))) > 0) {
    TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
    bad_input("cannot run '{}': {}", command.program, std::generic_category().message(error));
  }
}

Process::~Process() {
  if (status_) return;
  kill(pid_, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
}

std::optional<int> Process::poll() {
  int status = 0;
  if (!status_ && waitpid(pid_, &status, WNOHANG) == pid_) status_ = status;
  return status_;
}

bool Process::is_suspended() const {
  siginfo_t info{};
  return !status_ && waitid(P_PID, pid_, &info, WSTOPPED | WNOHANG | WNOWAIT) == 0 &&
         info.si_pid == pid_;
}

void Process::signal(int signal) {
  if (!poll()) kill(pid_, signal);
}

Orphans::Orphans(std::string mark)
    : adopts_(gettid() == getpid()),
      known_(children_of_this_thread()),
      mark_(known_.empty() ? "" : std::move(mark)) {
  if (!adopts_) return;
  prctl(PR_GET_CHILD_SUBREAPER, &adopted_before_);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
}

Orphans::~Orphans() {
  end_all();
  if (adopts_) prctl(PR_SET_CHILD_SUBREAPER, adopted_before_);
}

// Even SIGKILL cannot end a process that waits for a stuck mount, so this gives up in the end.
bool Orphans::wind_down(Seconds waited) {
  const std::set<pid_t> left = reap();
  for (const pid_t orphan : left) {
    if (waited >= Seconds(1) && asked_.insert(orphan).second) kill(orphan, SIGTERM);
    if (waited >= Seconds(2)) kill(orphan, SIGKILL);
  }
  return left.empty() || waited >= Seconds(5);
}

void Orphans::end_all() {
  for (Seconds waited(1); !wind_down(waited); waited += Seconds(0.01)) usleep(10'000);
}

bool Orphans::is_ours(pid_t orphan) const {
  if (mark_.empty()) return true;
  std::ifstream environment(fmt::format("/proc/{}/environ", orphan));
  for (std::string entry; std::getline(environment, entry, '\0');) {
    if (entry.ends_with(mark_)) return true;
  }
  return false;
}

std::set<pid_t> Orphans::reap() const {
  std::set<pid_t> living;
  for (bool again = adopts_; std::exchange(again, false);) {
    living.clear();
    for (const pid_t child : children_of_this_thread()) {
      // It fails for what is no child of ours, as when /proc is another namespace's.
      const pid_t ended = known_.contains(child) ? -1 : waitpid(child, nullptr, WNOHANG);
      if (ended == 0 && is_ours(child)) living.insert(child);
      again = again || ended > 0;  // Its own children have just become ours.
    }
  }
  return living;
}

int shell_status(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

std::string host_name() {
  utsname system{};
  uname(&system);
  return system.nodename;
}

pid_t ancestor_without(const std::string& variable) {
  const auto value_in = [](pid_t pid, const char* file, const std::string& key, char end) {
    std::ifstream entries(fmt::format("/proc/{}/{}", pid, file));
    for (std::string entry; std::getline(entries, entry, end);) {
      if (entry.starts_with(key)) return entry.substr(key.size());
    }
    return std::string();
  };
  pid_t pid = getppid();
  while (!value_in(pid, "environ", variable + "=", '\0').empty())
    pid = std::stoi("0" + value_in(pid, "status", "PPid:\t", '\n'));
  return pid;
}

std::string random_token() {
  std::random_device random("/dev/urandom");
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

std::string own_executable() {
  // The real path gives ranks their proper name in `ps`. The link still works if it was replaced.
  const char* link = "/proc/self/exe";
  std::error_code error;
  const std::filesystem::path path = std::filesystem::read_symlink(link, error);
  return std::filesystem::exists(path, error) ? path.string() : link;
}

}  // namespace lockstep::detail

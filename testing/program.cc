#include <fcntl.h>

#include <chrono>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <thread>

#include <fmt/ranges.h>

#include <lockstep/testing/program.h>

#include "base/os/descriptor.h"
#include "testing/patience.h"

namespace lockstep::testing {
namespace {

/// Whether `done` came true in time.
template <class Done>
bool poll_until(Done done, Seconds deadline) {
  const auto start = std::chrono::steady_clock::now();
  while (!done()) {
    if (std::chrono::steady_clock::now() - start > patient(deadline)) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

detail::Descriptor create(const std::filesystem::path& path) {
  return detail::Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
}

}  // namespace

TemporaryDirectory::TemporaryDirectory() {
  std::string name = std::filesystem::temp_directory_path() / "lockstep-XXXXXX";
  if (mkdtemp(name.data()) == nullptr)
    throw std::runtime_error(fmt::format("cannot make {}: {}", name, detail::last_system_error()));
  path_ = name;
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string read_file(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

Program::Program(const std::vector<std::string>& command, const Environment& environment)
    : name_(fmt::format("{}", fmt::join(command, " "))),
      process_(std::make_unique<detail::Process>(
          detail::Command{command.at(0), command, environment}, -1,
          create(files_.path() / "out").get(), create(files_.path() / "err").get())) {}

Program::~Program() = default;

int Program::pid() const { return process_->pid(); }
void Program::signal(int signal) { process_->signal(signal); }
std::string Program::out() const { return read_file(files_.path() / "out"); }
std::string Program::err() const { return read_file(files_.path() / "err"); }

void Program::await_output(std::string_view text, Seconds deadline) {
  const auto seen = [&] { return (out() + err()).find(text) != std::string::npos; };
  poll_until([&] { return seen() || process_->poll(); }, deadline);
  if (!seen()) give_up(fmt::format("never wrote \"{}\"", text));
}

ProgramResult Program::wait(Seconds deadline) {
  if (!poll_until([&] { return process_->poll().has_value(); }, deadline))
    give_up("was still running after " + detail::name_duration(patient(deadline)));
  return {detail::shell_status(process_->poll().value_or(0)), out(), err()};
}

void Program::give_up(const std::string& problem) const {
  throw std::runtime_error(fmt::format("`{}` {}. It wrote:\n{}{}", name_, problem, out(), err()));
}

}  // namespace lockstep::testing

#include "tests/support/two_hosts.h"

#include <stdexcept>

#include <fmt/format.h>

namespace lockstep::testing {
namespace {

void must_run(const std::vector<std::string>& command) {
  const ProgramResult result = Program(command).wait();
  if (result.status != 0) throw std::runtime_error(command.back() + " failed: " + result.err);
}

}  // namespace

bool TwoHosts::possible() {
  return Program({"sh", "-c", "unshare --net --uts ip link add left type veth peer name right"})
             .wait()
             .status == 0;
}

TwoHosts::TwoHosts() {
  for (const int host : {0, 1}) {
    const std::string script =
        fmt::format("echo host{} >/proc/sys/kernel/hostname && echo ready && exec sleep 600", host);
    keepers_.at(host) = std::make_unique<Program>(
        std::vector<std::string>{"unshare", "--net", "--uts", "sh", "-c", script});
    keepers_.at(host)->await_output("ready");
  }
  must_run(on(
      0, {"sh", "-c",
          fmt::format("ip link add wire type veth peer name wire netns {}", keepers_[1]->pid())}));
  for (const int host : {0, 1}) {
    must_run(on(host, {"sh", "-ec",
                       fmt::format("ip link set lo up; ip link set wire up; ip address add {}/24 "
                                   "dev wire; ip address add {}/64 dev wire nodad || true",
                                   ipv4(host), ipv6(host))}));
  }
}

std::vector<std::string> TwoHosts::on(int host, std::vector<std::string> command) const {
  command.insert(command.begin(), {"nsenter", "--net", "--uts", "--target",
                                   std::to_string(keepers_.at(host)->pid())});
  return command;
}

double TwoHosts::bytes_through(int host, const std::string& interface) const {
  const std::string script =
      R"(ip -s -j link show "$0" | jq '.[0].stats64 | .rx.bytes + .tx.bytes')";
  return std::stod(Program(on(host, {"sh", "-c", script, interface})).wait().out);
}

void TwoHosts::cut_link() const { must_run(on(1, {"ip", "link", "set", "wire", "down"})); }

}  // namespace lockstep::testing

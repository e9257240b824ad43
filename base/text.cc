#include "base/text.h"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <system_error>

#include <fmt/ranges.h>

#include "base/errors.h"

namespace lockstep::detail {
namespace {

/// Lists `ranks`, with each run of more than `longest_plain` shortened to its ends.
std::string list_runs(const std::vector<int>& ranks, std::size_t longest_plain,
                      std::string_view through) {
  std::vector<std::string> items;
  for (std::size_t first = 0; first < ranks.size();) {
    std::size_t last = first;
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    if (last - first >= longest_plain) {
      items.push_back(fmt::format("{}{}{}", ranks[first], through, ranks[last]));
      first = last + 1;
    } else {
      items.push_back(std::to_string(ranks[first++]));
    }
  }
  return fmt::format("{}", fmt::join(items, ", "));
}

}  // namespace

std::string name_ranks(std::vector<int> ranks) {
  std::ranges::sort(ranks);
  return fmt::format("{} {}", verb_for(ranks, "rank", "ranks"), list_runs(ranks, 2, "-"));
}

std::string name_group(const std::vector<int>& members) {
  return "{" + list_runs(members, 6, ", ..., ") + "}";
}

std::string name_duration(Seconds duration) { return fmt::format("{:g} s", duration.count()); }

std::string name_signal(int signal) {
  const char* abbreviation = sigabbrev_np(signal);
  if (abbreviation == nullptr) return fmt::format("signal {}", signal);
  return fmt::format("SIG{} ({})", abbreviation, sigdescr_np(signal));
}

std::string quote(std::string_view utf8) {
  std::size_t length = std::min<std::size_t>(utf8.size(), 60);
  while (length < utf8.size() && (utf8[length] & 0xC0) == 0x80) ++length;
  std::string shown(utf8.substr(0, length));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' ' || c == 0x7F; }, '?');
  return "'" + shown + (length < utf8.size() ? "...'" : "'");
}

std::string list_some(const std::vector<std::string>& values, std::size_t most) {
  std::string list;
  for (std::size_t i = 0; i < std::min(values.size(), most); ++i)
    list += (i == 0 ? "" : ", ") + quote(values[i]);
  return values.size() > most ? fmt::format("{} and {} more", list, values.size() - most) : list;
}

std::optional<double> read_number(std::string_view cell) {
  if (cell.size() > 1 && cell[0] == '+' && cell[1] != '-') cell.remove_prefix(1);
  std::optional<double> value = parse_number<double>(cell);
  constexpr std::string_view minus_sign = "\u2212";
  if (!value && (cell.starts_with(minus_sign) || cell.find(',') != std::string_view::npos)) {
    std::string plain(cell);
    if (cell.starts_with(minus_sign)) plain.replace(0, minus_sign.size(), "-");
    std::ranges::replace(plain, ',', '.');
    value = parse_number<double>(plain);
  }
  return value && std::isfinite(*value) ? value : std::nullopt;
}

void check_is_local(const std::string& path) {
  const std::size_t slash = path.find('/');
  if (slash != std::string::npos && slash > 2 && path[slash - 1] == ':') {
    bad_input(
        "{} is a URL, but Lockstep uses only files. Mount it, or copy the files, and give a path",
        path);
  }
  if (path.substr(0, slash) == "~")
    bad_input("{} starts with a ~ that no shell has expanded; write $HOME instead", path);
}

std::string message_of(const std::exception& error) {
  const auto* system = dynamic_cast<const std::system_error*>(&error);
  if (system == nullptr || system->code() != std::errc::resource_unavailable_try_again)
    return error.what();
  return "the system allows no more processes or threads; check ulimit -u and ulimit -v, or use "
         "fewer ranks";
}

std::string last_system_error() {
  return errno == EBADF ? "it is closed" : std::generic_category().message(errno);
}

}  // namespace lockstep::detail

// Runs a lab's checks, and prints the result for a person or as JSON.
#include <algorithm>
#include <optional>
#include <sstream>

#include <nlohmann/json.hpp>

#include "labs/grading/jobs.h"

namespace lab::grading {
namespace {

constexpr const char* usage = R"(Grades an answer to a lab.

Usage: ./dev lab NUMBER [ANSWER.cc] [OPTIONS]

  --json        Print the result as JSON
  --trace FILE  Save a trace of the job that failed, or else of the last one
  -h, --help    Show this

Exit status: 0 passed, 1 not passed, 2 bad flags.
)";

std::map<std::string, Lab>& labs() {
  static std::map<std::string, Lab> all;
  return all;
}

struct Verdict {
  std::string check;
  std::string status = "not tried";  ///< Or "passed" or "failed".
  std::string message;
  std::string printed;
};

/// Such as "4 ranks, root 1".
std::string describe(const Case& given) {
  std::string text = counted(given.ranks, "rank");
  for (const auto& [name, value] : given.settings) text += fmt::format(", {} {}", name, value);
  return text;
}

std::vector<Verdict> grade(const Lab& lab, const std::string& trace_file) {
  std::map<std::string, Job> jobs;  // Checks often share their cases.
  std::string last_run;
  const auto verdict_on = [&](const Check& check) -> Verdict {
    for (const Case& given : check.cases) {
      const std::string name = describe(given);
      if (!jobs.contains(name)) {
        jobs[name] = run_case(lab, given, trace_file);
        last_run = name;
      }
      const Job& job = jobs[name];
      try {
        if (!job.failure.empty()) throw Wrong(job.failure);
        check.judge(given, job.outcomes);
      } catch (const Wrong& fault) {
        if (!trace_file.empty() && name != last_run) run_case(lab, given, trace_file);
        return {check.name, "failed", fmt::format("With {}: {}", name, fault.what()), job.printed};
      }
    }
    return {check.name, "passed"};
  };
  std::vector<Verdict> verdicts;
  for (const Check& check : lab.checks) {
    const bool is_due =
        check.stands_alone || verdicts.empty() || verdicts.back().status == "passed";
    verdicts.push_back(is_due ? verdict_on(check) : Verdict{check.name});
  }
  return verdicts;
}

void print_indented(const std::string& text) {
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);)
    fmt::print("{}{}\n", line.empty() ? "" : "           ", line);
}

void print_text(const std::vector<Verdict>& verdicts, std::int64_t passed) {
  for (const auto& [check, status, message, printed] : verdicts) {
    fmt::print("{:<10} {}\n", status == "failed" ? "FAILED" : status, check);
    print_indented(message);
    if (!printed.empty()) print_indented("Your code printed:\n" + printed);
  }
  fmt::print("{} of {} checks passed\n", passed, verdicts.size());
}

void print_json(const Lab& lab, const std::vector<Verdict>& verdicts, std::int64_t passed) {
  nlohmann::ordered_json result{
      {"lab", lab.name}, {"passed", passed == std::ssize(verdicts)}, {"score", passed}};
  for (const auto& [check, status, message, printed] : verdicts) {
    result["checks"].push_back(
        {{"name", check}, {"status", status}, {"message", message}, {"printed", printed}});
  }
  // An answer may print any bytes.
  fmt::print("{}\n", result.dump(2, ' ', false, nlohmann::json::error_handler_t::replace));
}

int run_program(int argc, char** argv) {
  if (argc < 2 || !labs().contains(argv[1])) throw std::invalid_argument("name a lab first");
  const Lab& lab = labs().at(argv[1]);
  if (is_a_rank()) return be_a_rank(lab, argc, argv);

  bool json = false;
  std::string trace_file;
  for (int i = 2; i < argc; ++i) {
    const std::string flag = argv[i];
    if (flag == "-h" || flag == "--help") {
      fmt::print("{}", usage);
      return 0;
    }
    if (flag == "--json")
      json = true;
    else if (flag != "--trace")
      throw std::invalid_argument("there is no option " + flag + "; see --help");
    else if (++i == argc)
      throw std::invalid_argument("--trace needs the name of a file");
    else
      trace_file = argv[i];
  }
  const std::vector<Verdict> verdicts = grade(lab, trace_file);
  const std::int64_t passed = std::ranges::count(verdicts, "passed", &Verdict::status);
  json ? print_json(lab, verdicts, passed) : print_text(verdicts, passed);
  return passed == std::ssize(verdicts) ? 0 : 1;
}

}  // namespace

bool add(Lab lab) noexcept {
  const std::string name = lab.name;
  return labs().emplace(name, std::move(lab)).second;
}

}  // namespace lab::grading

int main(int argc, char** argv) {
  try {
    return lab::grading::run_program(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "grade: %s\n", error.what());
    const auto* own = dynamic_cast<const lockstep::Error*>(&error);
    return own != nullptr && own->signal() != 0 ? 128 + own->signal() : 2;
  }
}

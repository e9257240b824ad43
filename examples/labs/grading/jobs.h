// Running one case as a job, whose ranks are this same program.
#pragma once

#include "labs/grading/grading.h"

namespace lab::grading {

struct Job {
  Outcomes outcomes;
  std::string failure;  ///< For the student. If it is not empty, there are no outcomes.
  std::string printed;  ///< By the answer, with a rank before each line.
};

/// With a `trace_file`, the job leaves its trace there.
Job run_case(const Lab& lab, const Case& given, const std::string& trace_file);

/// Whether `run_case` started this process. If so, `main` is to return `be_a_rank`.
bool is_a_rank();
int be_a_rank(const Lab& lab, int argc, char** argv);

}  // namespace lab::grading

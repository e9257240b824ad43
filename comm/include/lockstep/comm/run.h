#pragma once

#include <functional>

#include <lockstep/base/error.h>
#include <lockstep/comm/group.h>
#include <lockstep/comm/job.h>

namespace lockstep {

/// Runs `body` on every rank of a job, and returns the status for `main` to return.
///
/// If a launcher started this process, it joins that job. Otherwise it becomes the launcher: it
/// starts this same program once for each rank, passes their output on a whole line at a time, and
/// waits for them. So code before and after `run` executes in the launcher and in every rank.
///
/// It reads `--world-size`, `--backend` and `--timeout`, and leaves other arguments alone.
///
/// An exception that leaves `body` ends the job, and the first cause is printed once. The status is
/// 0 for done, 1 for a failure, 2 for bad flags or input, and 128+N if signal N stopped the job.
int run(int argc, char** argv, const std::function<void(Group& world)>& body,
        const JobOptions& defaults = {});

/// The same, for a body that also wants the store.
int run(int argc, char** argv, const std::function<void(Group& world, Store& store)>& body,
        const JobOptions& defaults = {});

/// Reports an error that the program found before `run`, such as a bad flag of its own, and returns
/// the status for `main` to return. It is printed once even if a launcher started many copies.
int refuse(const Error& error);

}  // namespace lockstep

// What Lockstep itself prints, on standard error, each message in one piece.
#pragma once

#include <lockstep/base/error.h>

namespace lockstep::detail {

/// `message` as a line that starts with the program's name.
std::string signed_line(std::string_view message);

/// A job has one failure, however many places learn of it.
void print_failure_once(const Error& error);

/// True if another process prints it. False for a new job, whose failure is another.
void set_failure_printed(bool printed);

/// 2 for bad input, 128+N for a stop on signal N, else 1.
int exit_status_for(const Error& error);

/// If a standard stream is closed, the next file to be opened gets its number, and what is printed
/// lands in that file. This fills such gaps with descriptors that fail as a closed one does.
void reserve_standard_streams();

/// Writes all of `text`, and returns whether that worked.
bool write_fully(int fd, std::string_view text);

}  // namespace lockstep::detail

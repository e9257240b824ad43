// Arguments that are no flag, and what may have been meant.
#pragma once

#include <span>
#include <string>

#include <cxxopts.hpp>

namespace lockstep::program {

[[noreturn]] void refuse_stray(const std::string& argument, const cxxopts::Options& options);

/// cxxopts would read "-epochs" as six letters, one of which asks for help.
void refuse_single_dashes(std::span<const char* const> arguments, const cxxopts::Options& options);

}  // namespace lockstep::program

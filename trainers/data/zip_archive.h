#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "trainers/data/source.h"

struct zip;

namespace lockstep::detail {

/// A user's zip file, such as an .npz. Every failure is an Error of kind `input` that names it.
class ZipArchive {
 public:
  explicit ZipArchive(const std::filesystem::path& path);

  std::vector<std::string> members() const;

  /// It must not outlive the archive.
  std::unique_ptr<Source> open(const std::string& member) const;

 private:
  std::filesystem::path path_;
  std::unique_ptr<zip, void (*)(zip*)> archive_;
};

}  // namespace lockstep::detail

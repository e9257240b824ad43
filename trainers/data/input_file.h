#pragma once

#include <filesystem>
#include <memory>

#include "trainers/data/source.h"

struct gzFile_s;

namespace lockstep::detail {

/// A file, unpacked on the way if it is gzipped, whatever its name says.
class InputFile : public Source {
 public:
  explicit InputFile(const std::filesystem::path& path);
  std::size_t read(void* data, std::size_t bytes) override;

 private:
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_{nullptr, nullptr};
};

}  // namespace lockstep::detail

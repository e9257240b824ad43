// From the path that a user gives to its files, and from those to texts or tokens.
#pragma once

#include <lockstep/base/range.h>
#include <lockstep/data/text.h>

#include "base/os/descriptor.h"
#include "data/arrays/array.h"

namespace lockstep::detail {

/// Files that are read one after the other. All hold tokens, or all hold text.
struct FileList {
  std::string name;  ///< For messages.
  std::vector<std::string> paths;
};

/// What a file or a folder offers. Only a folder may have files for testing.
struct Offer {
  FileList train;
  std::optional<FileList> test;
};

/// The warnings name the files that are left out. If the files are to give a new model its tokens,
/// they also tell how to get nanoGPT's characters.
Offer files_at(const std::string& path, bool for_new_model, Warnings& warnings);

/// A document for each text file, and for each JSON record. A `field` makes every file one of
/// records, whatever its name.
std::vector<Document> read_documents(const FileList& files, const std::optional<std::string>& field,
                                     Warnings& warnings);

/// Whether the name is that of a file of token numbers.
bool holds_tokens(const std::filesystem::path& path);

/// A sequence of tokens, in memory or in files.
///
/// A file is read a window at a time. Unlike a mapping, that needs no address space, and a file
/// that someone cuts short gives an error and not a crash.
class Tokens {
 public:
  /// Those of one file after another.
  explicit Tokens(const FileList& files);

  /// Those in memory that lives as long as `owner`.
  Tokens(std::string name, std::span<const std::int32_t> tokens, std::shared_ptr<const void> owner)
      : name_(std::move(name)),
        size_(std::ssize(tokens)),
        in_memory_(std::move(owner), tokens.data()) {}

  const std::string& name() const { return name_; }
  std::int64_t size() const { return size_; }

  /// Whether they are records, whose prompts are marked as `Tokenizer::encode_all` does.
  bool has_prompts() const { return files_.empty() && size_ > 0 && *in_memory_ < 0; }

  /// Fills `out` with the tokens from `first` on.
  void read(std::int64_t first, std::span<std::int64_t> out) const;

  /// Such as "a.bin has the token 7 at position 12".
  std::string describe(std::int64_t position) const;

 private:
  struct File {
    std::string path;
    Descriptor kept_open;
    StoredAs type;
    std::uint64_t offset;  ///< Of its first token, in bytes.
    Range range;           ///< Among all the tokens.

    void read(std::int64_t first, std::span<std::int64_t> out) const;
  };
  const File& file_with(std::int64_t position) const;

  std::string name_;
  std::int64_t size_ = 0;
  std::shared_ptr<const std::int32_t> in_memory_;
  std::vector<File> files_;
};

/// Where each record lies among tokens that have prompts.
std::vector<Range> records_in(const Tokens& tokens);

/// The windows that teach each token of those records' completions once. A record that is too long
/// for one window gets several, and a warning.
TokenWindows windows_of_records(const std::shared_ptr<const Tokens>& tokens,
                                std::span<const Range> records, std::int64_t context,
                                Warnings& warnings);

}  // namespace lockstep::detail

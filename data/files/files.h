// Finding a user's files, telling what they are, and reading their bytes or their text.
#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>

#include "base/errors.h"
#include "base/os/paths.h"
#include "base/text.h"

struct gzFile_s;

namespace lockstep::detail {

using Paths = std::vector<std::filesystem::path>;

/// What a folder holds, in the order of the names' bytes. It leaves out hidden files, and others
/// that a system puts there by itself.
Paths entries_of(const std::filesystem::path& folder);
Paths folders_in(const std::filesystem::path& folder);

/// The files among those, with each folder's own files in its place.
Paths files_under(const std::filesystem::path& folder, int depth = 0);

/// The part of a data set that a file or a folder is for.
enum class Split : std::uint8_t { train, validation, development, test, unnamed };

/// The runs of ASCII letters and digits, in lower case. Some may be empty.
std::vector<std::string> words_in(const std::string& name);
Split split_called(const std::string& word);

/// The formats that one reader takes, and all others must refuse.
enum class FileFormat : std::uint8_t { other, zip, png, jpeg, safetensors };
using FileFormats = std::initializer_list<FileFormat>;

/// Whether the bytes, each taken as one character, start as the `pattern` says. That is a string
/// literal with one of ICU's regular expressions. There \s and \w match more than ASCII, and a dot
/// may take "\r\n" as one. For any one byte, write [\s\S].
bool starts_as(std::string_view bytes, const char* pattern);

/// These judge by the `start` of a file.
FileFormat format_of(std::string_view start);
bool is_gzip(std::string_view start);

/// If the file is in a known format that is not `wanted`, this returns what it is and what to do,
/// such as "a Parquet file; save it as CSV or .npz".
std::optional<std::string> foreign_format(const std::filesystem::path& path, std::string_view start,
                                          FileFormats wanted);

/// Such as ".jpg": in lower case, and without a final ".gz".
std::string ending_of(const std::filesystem::path& path);

/// By its ending or its first bytes. It may be in a format that Lockstep does not read.
bool is_picture(const std::filesystem::path& file);

/// Whether a folder, or at least half of its folders, has pictures near the top. This is quick, so
/// a folder that was named by mistake is not searched to its depths.
bool seems_to_hold_pictures(const std::filesystem::path& folder);

/// A user's bytes, read from start to end. Every failure is an Error of kind `input` that names
/// them.
class Source {
 public:
  virtual ~Source() = default;

  /// Returns how many bytes it read, which is fewer than asked only at the end.
  virtual std::size_t read(void* data, std::size_t bytes) = 0;
  std::string read_string(std::size_t most_bytes);

  /// All that is left. Each of its bytes, and of the `earlier` files' bytes, will take
  /// `memory_per_byte`. If that is `too_large`, it throws with the `advice`.
  std::string read_all(std::uint64_t memory_per_byte = 1, std::string_view advice = "",
                       std::uint64_t earlier = 0);

  const std::string& name() const { return name_; }

  /// The most that it can hold, so that a header which claims more can be refused before memory is
  /// taken.
  std::uint64_t capacity() const { return capacity_; }

  /// Throws "<name> <problem>".
  template <class... Args>
  [[noreturn]] void refuse(Format<Args...> problem, Args&&... args) const {
    bad_input("{} {}", name_, fmt::format(problem, std::forward<Args>(args)...));
  }

 protected:
  static constexpr std::uint64_t best_deflate_ratio = 1032;

  explicit Source(std::string name) : name_(std::move(name)) {}

  std::string name_;
  std::uint64_t capacity_ = 0;
};

/// One array or table may take a third of the tightest memory limit. For more than that, this
/// returns a phrase such as "over a third of this host's memory".
std::optional<std::string> too_large(std::uint64_t bytes);

/// What changes when a file is written to.
struct FileStamp {
  std::int64_t bytes = 0;
  std::int64_t seconds = 0;  ///< Of the last write.
  std::int64_t nanoseconds = 0;
  bool operator==(const FileStamp&) const = default;
};

/// Fills `out` from anywhere in an open file, or returns the problem, such as "is cut short". It is
/// also a problem if the file no longer matches `stamp`, for the caller would mix old and new
/// bytes.
std::optional<std::string> read_unchanged(int file, const FileStamp& stamp, std::int64_t offset,
                                          std::span<char> out);

/// A file, unpacked on the way if it is gzipped, whatever its name says.
class InputFile final : public Source {
 public:
  /// Throws, and says what the file is, if it is in a known format that is not `wanted`: a Git LFS
  /// pointer or a pickle, say. Texts, tokens, and NumPy and IDX files always pass.
  explicit InputFile(const std::filesystem::path& path, FileFormats wanted = {});
  std::size_t read(void* data, std::size_t bytes) override;

  /// As `read_unchanged`, but it throws. The file must not be gzipped.
  void read_at(std::int64_t offset, std::span<char> out) const;

  /// Its first bytes, whatever has been read.
  std::string_view start() const { return start_; }
  bool is_gzipped() const { return gzipped_ != nullptr; }
  const FileStamp& stamp() const { return stamp_; }  ///< As it was when it was opened.

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, nullptr};
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> gzipped_{nullptr, nullptr};
  std::string start_;
  FileStamp stamp_;
};

/// The one way from a user's bytes to text. A file in UTF-8, UTF-16, UTF-32 or Windows-1252 is read
/// as UTF-8 with no byte-order mark. Any other file is refused, with the way to convert it. Nothing
/// can prove that a file is Windows-1252, so reading it that way adds a warning.
std::unique_ptr<Source> open_text(const std::filesystem::path& path, Warnings& warnings);

/// The same as older releases did it. They decoded only UTF-16 and UTF-32, and gave any other
/// file's bytes as they are, for `as_utf8` to decode each cell by itself.
std::unique_ptr<Source> open_text_as_before(const std::filesystem::path& path, Warnings& warnings);

/// The names of the files in a user's zip file, such as an .npz, each with a way to open it. A
/// Source must not outlive its Opener.
using Opener = std::function<std::unique_ptr<Source>()>;
std::vector<std::pair<std::string, Opener>> members_of_zip(const std::filesystem::path& path);

}  // namespace lockstep::detail

// Reading a user's table or arrays: a CSV, TSV or .npz file, or a folder of .npy or IDX files.
//
// Every problem is an Error of kind `input` that names the file. Its advice names the trainer's
// flags, such as --target, and a DataRequest has a field for each.
#pragma once

#include <cstdint>
#include <optional>
#include <source_location>
#include <string>
#include <vector>

#include <lockstep/data/dataset.h>
#include <lockstep/data/preprocessing.h>

namespace lockstep {

class Group;

/// What to read, and how. Whatever is left unset is inferred from the data.
struct DataRequest {
  enum class Missing : std::uint8_t { refuse, fill, drop };

  std::string path;
  std::optional<std::string> test_path;  ///< If unset: the test data at `path`, or else a tenth.
  std::optional<bool> classifies;        ///< False for a regression.
  std::uint64_t seed = 0;                ///< Picks that tenth.

  /// For tables. A column is given by its name, or its position from 1, or from -1 for the last.
  std::optional<std::string> target;
  std::vector<std::string> ignored;
  std::vector<std::string> categorical;
  std::optional<Missing> missing;
  std::optional<bool> has_header;

  /// A saved model's, to follow instead of fitting a new one.
  std::optional<Preprocessing> preprocessing;

  /// With its `preprocessing`, gives a run of the first release the samples that it began with.
  /// That release took repeated headers and totals for samples, and rounded arrays to float32
  /// first.
  bool as_first_release = false;

  /// Gives each sample as an image of [height, width, channels], and not as a row. The arrays may
  /// have their channels first or last, or have none.
  bool as_images = false;
};

/// Samples as a model takes them. Targets are class numbers, or scaled values.
struct PreparedData {
  Preprocessing preprocessing;
  TensorDataset train;
  TensorDataset test;
  std::vector<std::string> warnings;  ///< What was guessed or left out, for the user to see.
  std::string fingerprint;            ///< A hash of the samples, which a resumed run checks.
};

PreparedData read_data(const DataRequest& request);

/// A collective. Of the members on one host that ask for the same, one reads, and the others share
/// its memory. Where memory cannot be shared, each reads for itself, with a warning.
PreparedData read_data(const Group& group, const DataRequest& request,
                       std::source_location where = std::source_location::current());

/// Samples to predict for, or to score a model on.
struct PreparedInputs {
  Preprocessing preprocessing;
  TensorDataset samples;
  std::vector<std::string> warnings;
  std::vector<std::int64_t> blank_rows;  ///< For each row of empty cells, the samples before it.
};

/// Reads the inputs of every sample at `path`, following the request's preprocessing. With none
/// they are taken as they are, except that bytes are divided by 255, and the result has no outputs.
/// The targets are all 0. Of arrays with a test split, it reads that. `path` may be a pipe, or "-"
/// for standard input.
PreparedInputs read_inputs(const DataRequest& request);

/// The same with the targets, for which the request needs a preprocessing.
PreparedInputs read_test_data(const DataRequest& request);

}  // namespace lockstep

// Reading a user's table, arrays or pictures: a CSV, TSV or .npz file, a folder of .npy or IDX
// files, or a folder of PNG and JPEG files for each class.
//
// Every problem is an Error of kind `input` that names the file. Its advice names the fields of
// DataRequest.
#pragma once

#include <cstdint>
#include <optional>
#include <source_location>
#include <string>
#include <utility>
#include <vector>

#include <lockstep/data/dataset.h>
#include <lockstep/data/preprocessing.h>

namespace lockstep {

class Group;

/// What to read, and how. Whatever is left unset is inferred from the data.
struct DataRequest {
  enum class Missing : std::uint8_t { refuse, fill, drop };

  std::string path;

  /// If unset, the test data is what `path` has, or else a tenth of the samples is held out.
  std::optional<std::string> test_path;
  std::optional<bool> classifies;  ///< False for a regression.
  std::uint64_t seed = 0;          ///< Picks the tenth that is held out.

  /// For tables. A column is given by its name, or its position from 1, or from -1 for the last.
  std::optional<std::string> target;
  std::vector<std::string> ignored;
  std::vector<std::string> categorical;
  std::optional<Missing> missing;
  std::optional<bool> has_header;

  /// Set it to a saved model's preprocessing, and the data is prepared as that model expects.
  /// Otherwise a new one is fitted to the training samples.
  std::optional<Preprocessing> preprocessing;

  /// Reads as the first release did. `resumed` does that by itself for a run that needs it.
  bool as_first_release = false;

  /// Gives each sample as an image of [height, width, channels], and not as a row. The arrays may
  /// have their channels first or last, or have none. A table's input columns are the pixels of a
  /// grey image, row after row.
  bool as_images = false;

  /// The height and width to scale pictures to. Or those of a table's image if it is not square, or
  /// of arrays whose channels could be at either end.
  std::optional<std::pair<std::int64_t, std::int64_t>> image_size;

  /// If a run is resumed, set this to its preprocessing. The run then gets the samples that it
  /// began with, whichever release began it.
  std::optional<Preprocessing> resumed;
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

/// A collective. If several members on one host make the same request, one of them reads, and the
/// others share its memory. If memory cannot be shared, each reads for itself, with a warning.
PreparedData read_data(const Group& group, const DataRequest& request,
                       std::source_location where = std::source_location::current());

/// Samples to predict for, or to score a model on.
struct PreparedInputs {
  Preprocessing preprocessing;
  TensorDataset samples;
  std::vector<std::string> warnings;
  std::vector<std::int64_t> blank_rows;  ///< For each empty row, how many samples precede it.
  std::vector<std::string> files;        ///< For pictures, the path of each sample.
};

/// Reads the inputs of every sample at `path`, and sets all targets to 0. If arrays have a test
/// split, it reads that split. `path` may be a pipe, or "-" for standard input.
///
/// The inputs follow the request's preprocessing. If the request has none, bytes are divided by
/// 255, other values stay as they are, and the result's preprocessing has 0 `outputs`.
PreparedInputs read_inputs(const DataRequest& request);

/// The same with the targets, for which the request needs a preprocessing.
PreparedInputs read_test_data(const DataRequest& request);

}  // namespace lockstep

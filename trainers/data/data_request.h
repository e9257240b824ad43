// What a user asks to have read, and what comes of it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/tensor/tensor.h>

#include "trainers/data/notes.h"
#include "trainers/data/schema.h"
#include "trainers/data/table.h"

namespace lockstep::detail {

enum class Missing : std::uint8_t { refuse, fill, drop };

/// Every problem with these is an Error of kind `input` that names the file, and the trainer's
/// flag.
struct DataRequest {
  std::string path;
  std::optional<std::string> test_path;
  std::optional<bool> classifies;
  std::uint64_t seed = 0;  ///< Picks the tenth that is held out if there is no test data.

  /// For tables. A column is given by its name, or its position from 1, or from -1 for the last.
  std::optional<std::string> target;
  std::vector<std::string> ignored;
  std::vector<std::string> categorical;
  std::optional<Missing> missing;
  std::optional<bool> has_header;

  /// An earlier model's, to follow instead of making one.
  std::optional<Schema> schema;
};

struct Samples {
  Tensor inputs;  ///< [samples, inputs]. Bytes are still to be divided by the schema's scale.
  Tensor targets;
};

struct Data {
  Schema schema;
  Samples train;
  Samples test;
  Notes notes;
  std::vector<std::int64_t> blanks;  ///< From `read_inputs`: as a Table's.
};

/// Reads training and test samples from tables or arrays.
Data read_data(const DataRequest& request);

/// Reads the inputs of every sample at `path`, following the request's schema. With none they are
/// taken as they are, but for bytes, which are divided by 255.
Data read_inputs(const DataRequest& request);

/// What an input of `samples` is divided by as it is fetched.
float divisor_of(const Schema& schema, DType inputs);

/// Moves a seeded tenth of `rows` into the result.
RowList hold_out(RowList& rows, std::uint64_t seed, const std::string& file);

}  // namespace lockstep::detail

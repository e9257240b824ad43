// The steps of `read_data` and `read_inputs`.
#pragma once

#include <lockstep/data/detail/safetensors.h>

#include "data/columns/samples.h"

namespace lockstep::detail {

/// These pick the reader for tables or that for arrays.
Data read_samples(DataRequest request);
Data read_sample_inputs(const DataRequest& request, bool with_targets = false);

/// What an input of that dtype is divided by as it is fetched.
float divisor_of(const Preprocessing& preprocessing, DType inputs);

/// The data in the two parts of a safetensors file, and the way back.
NamedArrays arrays_of(const Data& data);
Metadata metadata_of(const Data& data);
PreparedData assemble(const NamedArrays& arrays, const Metadata& metadata,
                      const std::shared_ptr<const void>& owner);

PreparedData prepare(Data data);

}  // namespace lockstep::detail

// `read_data` and `read_inputs` for arrays. Only the values count, never their dtype or layout.
#pragma once

#include "trainers/data/data_request.h"

namespace lockstep::detail {

Data read_array_data(const DataRequest& request);
Data read_array_inputs(const DataRequest& request);

}  // namespace lockstep::detail

// `read_data` and `read_inputs` for tables.
#pragma once

#include "trainers/data/data_request.h"

namespace lockstep::detail {

Data read_table_data(const DataRequest& request);
Data read_table_inputs(const DataRequest& request);

}  // namespace lockstep::detail

#pragma once

#include <functional>
#include <string>

#include <lockstep/comm/group.h>
#include <lockstep/comm/store.h>
#include <lockstep/trainers/dataset.h>

#include "trainers/data/data_request.h"

namespace lockstep::detail {

struct SharedData {
  Schema schema;
  TensorDataset train;
  TensorDataset test;
  Notes notes;
  std::string fingerprint;  ///< Of the samples as the model gets them.
};

/// A collective. Of the ranks on one host that give the same `key`, one calls `read`, and the
/// others map its result. Where memory cannot be shared, each reads for itself.
SharedData read_once_per_host(const Group& world, const Store& store, const std::string& key,
                              const std::function<Data()>& read);

}  // namespace lockstep::detail

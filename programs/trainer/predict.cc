#include <algorithm>
#include <iostream>

#include <lockstep/trainers/predict.h>

#include "programs/common/input.h"
#include "programs/trainer/commands.h"

namespace lockstep::program {
namespace {

/// With no preprocessing to go by, several outputs are classes, and one is a regression.
void guess_task(const Flags& flags, std::int64_t outputs, Preprocessing& preprocessing) {
  preprocessing.outputs = outputs;
  if (flags.data.classifies.value_or(outputs > 1)) {
    for (int i = 0; i < std::max<std::int64_t>(outputs, 2); ++i)
      preprocessing.labels.push_back(std::to_string(i));
  } else {
    preprocessing.target = "y";
    preprocessing.target_scalings.resize(outputs);
  }
}

}  // namespace

void predict_command(const Flags& flags, Device device) {
  const std::optional<InitialModel> initial = read_initial_model(flags, true);
  if (!initial) bad_input("--predict needs --init");
  DataRequest request = flags.data;
  request.preprocessing = initial->preprocessing;
  if (!request.preprocessing && !request.path.empty())
    request.preprocessing = read_data(request).preprocessing;
  request.path = flags.predict.value_or("");
  request.test_path.reset();
  PreparedInputs inputs = read_inputs(request);

  Preprocessing& preprocessing = inputs.preprocessing;
  const std::int64_t outputs = initial->architecture.widths.back();
  if (!request.preprocessing) {
    inputs.warnings.push_back(fmt::format(
        "{} has no preprocessing, so inputs are taken as they are, but for bytes, "
        "which are divided by 255. Pass its training data as --data to have the trainer's",
        initial->file));
    guess_task(flags, outputs, preprocessing);
  }
  // PyTorch's binary classifiers have one output for their two labels.
  if (preprocessing.labels.size() == 2 && outputs == 1) preprocessing.outputs = 1;
  const Architecture architecture =
      choose_architecture(flags, preprocessing.inputs, preprocessing.outputs, initial);
  std::ranges::for_each(inputs.warnings, print_warning);
  write_predictions(make_model(architecture, 0, device, initial), inputs, std::cout);
}

}  // namespace lockstep::program

// --predict and --evaluate, which use a saved model and do not train.
#include <algorithm>
#include <sstream>

#include <nlohmann/json.hpp>

#include <lockstep/tensor/ops.h>
#include <lockstep/trainers/predict.h>

#include "programs/common/input.h"
#include "programs/trainer/commands.h"

namespace lockstep::program {
namespace {

/// With no preprocessing to go by, several outputs are classes, and one is a regression.
void guess_task(const Flags& flags, std::int64_t outputs, Preprocessing& preprocessing) {
  const bool classifies = flags.data.classifies.value_or(outputs > 1);
  preprocessing.outputs = classifies ? std::max<std::int64_t>(outputs, 2) : outputs;
  if (classifies) {
    for (int i = 0; i < preprocessing.outputs; ++i)
      preprocessing.labels.push_back(std::to_string(i));
  } else {
    preprocessing.target = "y";
    preprocessing.target_scalings.resize(outputs);
  }
}

/// PyTorch's binary classifiers have one output, the log of the odds of the second class. That is
/// the same as two outputs of which the first is always 0.
void add_zero_output(InitialModel& model) {
  std::vector<std::int64_t>& widths = model.architecture.widths;
  const std::int64_t inputs = widths[widths.size() - 2];
  const std::int64_t bias = model.weights.elements() - 1;
  const Tensor zeros = Tensor::zeros({inputs});
  model.weights = concatenate({model.weights.slice(0, 0, bias - inputs), zeros,
                               model.weights.slice(0, bias - inputs, bias), zeros.slice(0, 0, 1),
                               model.weights.slice(0, bias, bias + 1)});
  widths.back() = 2;
}

PreparedInputs read_samples(const Flags& flags, const InitialModel& initial) {
  DataRequest request = flags.data;
  request.preprocessing = initial.preprocessing;
  if (!request.preprocessing && !request.path.empty())
    request.preprocessing = read_data(request).preprocessing;
  request.path = flags.evaluate.value_or(flags.predict.value_or(""));
  request.test_path.reset();
  if (request.preprocessing) return flags.evaluate ? read_test_data(request) : read_inputs(request);

  PreparedInputs inputs = read_inputs(request);
  if (const Shape& sample = inputs.preprocessing.sample;
      !inputs.files.empty() && sample.axes() == 3 && sample[2] > 1) {
    bad_input(
        "{} does not say whether it takes a picture's channels first or last; pass the arrays that "
        "it was trained on as --data",
        initial.file);
  }
  guess_task(flags, initial.architecture.widths.back(), inputs.preprocessing);
  if (flags.evaluate) {
    if (!inputs.preprocessing.fields.empty() || request.path == "-") {
      bad_input(
          "{} has no preprocessing to say what the target is; pass its training data as --data",
          initial.file);
    }
    request.preprocessing = inputs.preprocessing;
    inputs = read_test_data(request);
  }
  inputs.warnings.push_back(fmt::format(
      "{} has no preprocessing, so inputs are taken as they are, but for bytes, "
      "which are divided by 255. Pass its training data as --data to have the trainer's",
      initial.file));
  return inputs;
}

}  // namespace

void print_scores(const Flags& flags, std::int64_t samples,
                  const std::map<std::string, double>& figures) {
  nlohmann::ordered_json fields{{"test_samples", samples}};
  for (const auto& [name, value] : figures) fields[name] = value;
  std::string lines;
  for (const auto& field : fields.items())
    lines += fmt::format("{} {:.9g}\n", field.key(), field.value().get<double>());
  print_result(flags.json ? fields.dump() + "\n" : lines);
}

void use_model_command(const Group& alone, const Flags& flags) {
  std::optional<InitialModel> initial = read_initial_model(flags, true);
  if (!initial) bad_input("--predict and --evaluate need --init");
  const PreparedInputs inputs = read_samples(flags, *initial);
  const Preprocessing& how = inputs.preprocessing;
  if (how.labels.size() == 2 && initial->architecture.widths.back() == 1) add_zero_output(*initial);
  if (flags.probabilities && !how.classifies())
    bad_input("--probabilities is for classes, but {} is a regression", initial->file);
  const nn::Model model =
      make_model(choose_architecture(flags, how, initial), 0, alone.device(), initial);
  std::ranges::for_each(flags.warnings, print_warning);
  std::ranges::for_each(inputs.warnings, print_warning);
  if (flags.evaluate) {
    print_scores(flags, inputs.samples.size(), score(alone, model, loss_for(how), inputs));
  } else {
    std::ostringstream lines;
    write_predictions(model, inputs, lines, {.all_probabilities = flags.probabilities});
    print_result(lines.str());
  }
}

}  // namespace lockstep::program

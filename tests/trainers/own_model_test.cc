// What the trainer program can do, done for a model of one's own through the public headers.
#include <csignal>
#include <sstream>

#include <lockstep/lockstep.h>

#include "tests/support/values.h"
#include "tests/trainers/files.h"

namespace lockstep::testing {
namespace {

class OwnModel : public WithFiles {
 protected:
  static DataRequest plants() { return {.path = sample("plants.csv")}; }

  static nn::Model net(const Preprocessing& how, std::int64_t width = 8) {
    return nn::Model(nn::Sequential(nn::Linear(how.inputs, width), nn::LayerNorm(width), nn::Tanh(),
                                    nn::Linear(width, how.outputs)));
  }

  struct Plan {
    TrainingRunOptions run;
    std::optional<std::int64_t> steps;
    std::int64_t width = 8;
    RunDescription description;
  };

  static RunResult train(const Group& group, const Plan& plan) {
    const PreparedData data = read_data(group, plants());
    nn::Model model = net(data.preprocessing, plan.width);
    const nn::CrossEntropy loss;
    nn::AdamW optimizer;
    Trainer trainer(
        group, model, loss, optimizer, data.train,
        {.batch_size = 32, .epochs = 10, .max_steps = plan.steps, .learning_rate = {0.02}});
    return TrainingRun(group, plan.run).fit(trainer, data, plan.description);
  }

  /// Each rank has a temporary folder of its own, and only rank 0's is used.
  TrainingRunOptions in_folder() const { return {.folder = path("run"), .resume = true}; }
};

TEST_F(OwnModel, ARunResumesOnOtherRanksToTheSameDigestAndFillsItsFolder) {
  on_ranks(3, [&](Group& world) {
    const std::string undisturbed = train(world, {}).digest;
    EXPECT_NE(train(world, {in_folder(), 7}).digest, undisturbed);
    if (world.rank() == 2) return;
    const RunResult result = train(world.subgroup({0, 1}), {in_folder()});
    EXPECT_EQ(result.digest, undisturbed);
    EXPECT_GT(result.figures.at("test_accuracy"), 0.8);
    if (world.rank() != 0) return;
    EXPECT_THAT(read_file(path("run/report.html")), HasSubstr(undisturbed));
    EXPECT_THAT(read_file(path("run/metrics.jsonl")), HasSubstr(R"("step":60,"epoch":10,)"));
  });
}

TEST_F(OwnModel, AResumeWithOtherParametersOrSettingsIsRefused) {
  on_ranks(1, [&](Group& world) {
    const RunDescription description{.settings = {{"beta1", "0.9"}}};
    train(world, {in_folder(), 7, 8, description});
    const auto is_refused = [&](const Plan& plan, const Phrases& phrases) {
      return is_error(error_from([&] { train(world, plan); }), ErrorKind::input, phrases);
    };
    EXPECT_TRUE(is_refused({in_folder(), {}, 9, description}, {"other names or shapes"}));
    EXPECT_TRUE(is_refused({in_folder(), {}, 8, {.settings = {{"beta1", "0.5"}}}},
                           {"beta1 was 0.9 and is now 0.5"}));
    EXPECT_TRUE(refuses([&] { train(world, {.description = {.settings = {{"data", "mine"}}}}); },
                        {"'data' is Lockstep's own"}));
    EXPECT_TRUE(
        refuses([&] { train(world, {.description = {.model_metadata = {{"steps", "1"}}}}); },
                {"'steps'", "Lockstep's own"}));
    EXPECT_TRUE(is_refused({{.folder = path("run")}},
                           {"already holds a run", "TrainingRunOptions::resume"}));
  });
}

TEST_F(OwnModel, AReportNamesOptionsAsCppDoesUnlessTheProgramRewordsThem) {
  on_ranks(1, [&](Group& world) {
    TrainingRunOptions options = in_folder();
    options.reword = [](const std::string& text) {
      return text == "nn::Schedule::peak" || text == "mind it" ? "my " + text : text;
    };
    train(world, {options, 1, 8, {.warnings = {"mind it"}}});
    const std::string report = read_file(path("run/report.html"));
    EXPECT_TRUE(
        says(report, {"TrainerOptions::batch_size", "my nn::Schedule::peak", "my mind it"}));
    EXPECT_THAT(report, Not(HasSubstr("--batch-size")));
  });
}

TEST_F(OwnModel, AfterARunSignalsAreTheProgramsAgainAndAnotherRunCanFollow) {
  on_ranks(1, [&](Group& world) {
    const auto handler = [] {
      struct sigaction action{};
      sigaction(SIGTERM, nullptr, &action);
      return action.sa_handler;
    };
    const auto before = handler();
    const PreparedData data = read_data(plants());
    nn::Model model = net(data.preprocessing);
    const nn::CrossEntropy loss;
    nn::SGD optimizer;
    Trainer trainer(world, model, loss, optimizer, data.train, {});
    TrainingRun first(world, {.folder = path("first")});
    first.fit(trainer, &data.test);
    EXPECT_EQ(handler(), before);
    EXPECT_EQ(train(world, {in_folder()}).progress.steps, 60);
    EXPECT_THAT(read_file(path("first/report.html")), HasSubstr(trainer.digest()));
  });
}

TEST_F(OwnModel, InputsThatWereReadWithNoPreprocessingHaveNoOutputsToWrite) {
  const PreparedInputs inputs = read_inputs({.path = write("x.csv", "a,b\n1,2\n3,4\n")});
  const nn::Model model(nn::Linear(2, 3));
  EXPECT_EQ(predict(model, inputs.samples).shape(), (Shape{2, 3}));
  EXPECT_THAT(inputs.preprocessing.describe(), HasSubstr("0 values"));
  EXPECT_THAT(Preprocessing{}.describe(), HasSubstr("as they are"));
  std::ostringstream out;
  EXPECT_TRUE(refuses([&] { write_predictions(model, inputs, out); }, {"for 0 outputs", "[3]"}));
}

TEST_F(OwnModel, AnOlderModelKeepsCategoriesThatDifferOnlyInCase) {
  const Preprocessing how{
      .inputs = 2,
      .fields = {{"land", Preprocessing::Field::Role::category, {}, {"VIỆT", "việt"}}}};
  const PreparedInputs inputs =
      read_inputs({.path = write("x.csv", "land\nviệt\nVIỆT\n"), .preprocessing = how});
  EXPECT_THAT(values_of(predict(nn::Model(nn::ReLU()), inputs.samples)), ElementsAre(0, 1, 1, 0));
}

TEST_F(OwnModel, ItsFileKeepsThePreprocessingAndPredictsLabels) {
  on_ranks(1, [&](Group& world) {
    train(world, {in_folder(), {}, 8, {.model_metadata = {{"width", "8"}}}});
    const SavedModel saved = read_model(path("run"));
    const Preprocessing how = saved.preprocessing.value_or(Preprocessing{});
    nn::Model model = net(how, std::stoi(saved.metadata.at("width")));
    saved.load_into(model);

    const PreparedInputs inputs = read_inputs({.path = sample("plants.csv"), .preprocessing = how});
    EXPECT_EQ(predict(model, inputs.samples).shape(), (Shape{180, 3}));
    std::ostringstream out;
    write_predictions(model, inputs, out);
    const std::vector<std::string> rows = lines_of(read_file(sample("plants.csv")));
    const std::vector<std::string> predictions = lines_of(out.str());
    ASSERT_EQ(predictions.size(), rows.size());
    int right = 0;
    for (std::size_t i = 1; i < rows.size(); ++i)
      right += rows[i].ends_with(predictions[i].substr(0, predictions[i].find(','))) ? 1 : 0;
    EXPECT_GT(right, 150);
  });
}

TEST_F(OwnModel, TheTrainerProgramSaysThatItDoesNotKnowItsLayers) {
  const Preprocessing how = read_data(plants()).preprocessing;
  save_model(net(how), path("m"), how);
  EXPECT_TRUE(is_refusal(
      Program({built("bin/trainer"), "--init", path("m"), "--predict", sample("plants.csv")})
          .wait(),
      {"another program's model"}));
  EXPECT_TRUE(refuses([&] { save_model(net(how), path("m"), how, {{"preprocessing", ""}}); },
                      {"Lockstep's own"}));
}

TEST(LinearLayers, FollowTheirWidthsHoweverManyThereAre) {
  SavedModel saved{.file = "m"};
  std::vector<std::int64_t> widths{1};
  for (const char* name : {"q", "w", "e", "r", "t", "y", "u", "i", "o", "p", "a", "s"}) {
    saved.parameters[std::string(name) + ".weight"] =
        Tensor::zeros({widths.back() + 1, widths.back()});
    widths.push_back(widths.back() + 1);
  }
  EXPECT_EQ(linear_layers_of(saved).widths, widths);
}

TEST(LinearLayers, AWidthMayRepeatIfOneOrderStillUsesEveryLayer) {
  SavedModel saved{.file = "m"};
  saved.parameters["input.weight"] = Tensor::full({4, 2}, 1);
  saved.parameters["middle.weight"] = Tensor::full({4, 4}, 2);
  saved.parameters["head.weight"] = Tensor::full({1, 4}, 3);
  EXPECT_THAT(linear_layers_of(saved).widths, ElementsAre(2, 4, 4, 1));
  saved.parameters["other.weight"] = Tensor::zeros({4, 4});
  EXPECT_TRUE(
      is_error(error_from([&] { linear_layers_of(saved); }), ErrorKind::input, {"one order"}));
}

TEST_F(OwnModel, EveryRankMaySaveToOnePath) {
  on_ranks(4, [&](Group& world) {
    std::string file = path("weights");  // Each rank has a folder, and all their names are as long.
    world.broadcast(file, 0);
    nn::Model model(nn::Linear(300, 300));
    const std::string before = fingerprint(model.weights());
    for (int round = 0; round < 10; ++round) {
      save_weights(model, file);
      load_weights(model, file);
    }
    EXPECT_EQ(fingerprint(model.weights()), before);
    world.barrier();
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(path()), {}),
              world.rank() == 0 ? 1 : 0);
  });
}

}  // namespace
}  // namespace lockstep::testing

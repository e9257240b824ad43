// How long a run trains, and what it says about the model that it ends with.
#include <random>

#include <fmt/format.h>

#include "tests/trainers/files.h"
#include "tests/trainers/program.h"

namespace lockstep::testing {
namespace {

class Length : public WithFiles {
 protected:
  /// Ten inputs, of which the first decides the target up to as much noise again. A large network
  /// soon learns the noise by heart.
  std::string noisy(const std::string& name, int rows, unsigned seed, double signal = 1) const {
    std::mt19937 random(seed);
    const auto draw = [&] { return (static_cast<double>(random() % 2001) / 1000) - 1; };
    std::string text = "a,b,c,d,e,f,g,h,i,j,y\n";
    for (int row = 0; row < rows; ++row) {
      const double first = draw();
      text += fmt::format("{:.3f},", first);
      for (int column = 1; column < 10; ++column) text += fmt::format("{:.3f},", draw());
      text += fmt::format("{:.3f}\n", (signal * first) + draw());
    }
    return write(name, text);
  }

  std::string task() const {
    return fmt::format("--data {} --test-data {} ", noisy("train.csv", 300, 1),
                       noisy("test.csv", 300, 2));
  }
};

TEST_F(Length, ASmallTableStopsBeforeItOverfitsAndSaysSo) {
  const ProgramResult run = trainer(task() + "--json");
  const json chosen = json::parse(run.out);
  EXPECT_TRUE(
      says(run.err, {"no --epochs was given", "30 samples that are set aside",
                     fmt::format("kept the model of epoch {},", chosen.at("best_epoch").get<int>()),
                     "always guessing the mean would have"}));
  EXPECT_THAT(run.err, Not(HasSubstr("warning")));
  EXPECT_LT(chosen.at("test_rmse"), 0.7);  // The noise alone is 0.577.
  EXPECT_NEAR(chosen.at("baseline_rmse"), 0.816, 0.06);

  const ProgramResult given = trainer(task() + "--json --epochs 150 --batch-size 150");
  EXPECT_EQ(json::parse(given.out).at("steps"), 300);
  EXPECT_GT(json::parse(given.out).at("test_rmse"), chosen.at("test_rmse"));
  EXPECT_TRUE(says(given.err, {"well above its best", "--patience"}));
}

TEST_F(Length, TheTestRowsDecideNothing) {
  const std::string data = "--data " + noisy("train.csv", 300, 1) + " --test-data ";
  EXPECT_EQ(trainer(data + noisy("a.csv", 50, 2)).out,
            trainer(data + noisy("b.csv", 9, 3, -1)).out);
}

TEST_F(Length, EarlyStoppingHasTheSameBitsAtAnyWorldSizeAndThroughResumes) {
  for (const std::string flags :
       {"--hidden 64 ", "--hidden 64 --patience 3 --epochs 90 --batch-size 50 "}) {
    const json straight = result_of(task() + flags + "--world-size 1");
    const int steps = straight.at("steps");
    std::filesystem::remove_all(path("run"));
    const std::string run = task() + flags + "--resume --out " + path("run");
    {
      Program killed(trainer_command(run + " --world-size 2"));
      killed.await_output(" 3/");  // The third epoch. Without the blank, a path could match.
    }
    result_of(run + fmt::format(" --world-size 3 --sync sharded --steps {}", steps - 1));
    for (int again = 0; again < 2; ++again) {
      const json resumed = result_of(run + " --world-size 2 --sync sharded");
      for (const char* field : {"digest", "steps", "best_epoch", "test_loss", "validation_loss"})
        EXPECT_EQ(resumed.at(field), straight.at(field)) << flags << field;
    }
    EXPECT_EQ(
        result_of("--init " + path("run") + " --evaluate " + path("test.csv")).at("test_loss"),
        straight.at("test_loss"));
  }
}

TEST_F(Length, OneSampleMoreThanFillsTheBatchesDoesNoHarm) {
  const std::string test = " --test-data " + noisy("test.csv", 300, 2, 9);
  for (const std::string optimizer : {"sgd", "adamw --lr 0.01"}) {
    const auto error_with = [&](int rows) {
      const ProgramResult run =
          trainer(fmt::format("--json --hidden 32 --epochs 20 --optimizer {} --data {}{}",
                              optimizer, noisy("train.csv", rows, 1, 9), test));
      EXPECT_THAT(run.err, Not(HasSubstr("warning")));
      return json::parse(run.out).at("test_rmse").get<double>();
    };
    EXPECT_LT(error_with(2049), 1.05 * error_with(2048)) << optimizer;
  }
}

TEST_F(Length, ATinyTableTrainsLongEnough) {
  std::string table = "legs,wings,kind\n";
  for (int i = 0; i < 6; ++i) table += "4,0,cat\n2,1,owl\n0,0,eel\n6,1,ant\n8,0,mite\n";
  const std::string data = write("zoo.csv", table);
  EXPECT_EQ(result_of("--data " + data + " --test-data " + data).at("test_accuracy"), 1);
}

TEST_F(Length, AGivenLengthKeepsItsMeaning) {
  const std::string data = "--data " + sample("plants.csv");
  EXPECT_EQ(result_of(data + " --steps 9").at("steps"), 5);
  EXPECT_THAT(trainer(data + " --steps 9").err, HasSubstr("--steps 9 is more than the 5 steps"));
  // As the first release began every run that had no flag for its length.
  const std::string run = data + " --resume --out " + path("run");
  result_of(run + " --steps 2");
  EXPECT_EQ(trainer(run).out, trainer(data + " --epochs 5").out);
}

TEST_F(Length, AModelThatIsNoBetterThanAGuessGetsAWarning) {
  std::string table = "x,y\n";
  for (int i = 0; i < 200; ++i)
    table += fmt::format("{},{}\n", i / 20 % 2, i % 20 == 0 ? "rare" : "usual");
  const std::string data = write("rare.csv", table);
  const ProgramResult result = trainer("--json --data " + data + " --test-data " + data);
  EXPECT_EQ(json::parse(result.out).at("baseline_accuracy"), 0.95);
  EXPECT_TRUE(says(result.err, {"warning: the model is no better", "commonest class", "95.00%"}));
  EXPECT_THAT(trainer("--data " + noisy("noise.csv", 500, 4, 0)).err,
              HasSubstr("no better than always guessing the mean"));
}

TEST_F(Length, AHigherPatienceLetsARunThatHasStoppedGoOn) {
  const std::string run = task() + "--resume --out " + path("run");
  const int steps = result_of(run + " --epochs 90 --patience 2").at("steps");
  const json resumed = result_of(run + " --epochs 90 --patience 9");
  EXPECT_GT(resumed.at("steps"), steps);
  EXPECT_EQ(resumed.at("digest"), result_of(task() + "--epochs 90 --patience 9").at("digest"));
}

TEST_F(Length, ClipNormNoneTurnsOffTheClippingOfASmallTable) {
  const std::string run = task() + "--resume --out ";
  const json clipped = result_of(run + path("clipped"));
  const json unclipped = result_of(run + path("unclipped") + " --clip-norm none");
  EXPECT_NE(unclipped.at("digest"), clipped.at("digest"));
  // A given rate turns it off too, and this is the default rate.
  EXPECT_EQ(unclipped.at("digest"), result_of(task() + "--lr 0.05").at("digest"));
  EXPECT_EQ(result_of(run + path("unclipped")).at("digest"), unclipped.at("digest"));
  EXPECT_TRUE(is_refusal(trainer(run + path("clipped") + " --clip-norm none"), {"--clip-norm"}));
}

TEST_F(Length, ManyColumnsThatMoveTogetherDoNotMakeTheDefaultsDiverge) {
  std::string table;
  for (int row = 0; row < 100; ++row) {
    for (int column = 0; column < 2000; ++column)
      table += fmt::format("{}.{},", row * 37 % 101, (row + column) % 10);
    table += fmt::format("{}.5\n", row * 37 % 101);
  }
  const json result = result_of("--data " + write("wide.csv", table));
  EXPECT_LT(result.at("test_rmse"), 0.3 * result.at("baseline_rmse").get<double>());
}

}  // namespace
}  // namespace lockstep::testing

#include <limits>

#include <lockstep/lockstep.h>
#include <lockstep/testing/ranks.h>

#include "tests/support/values.h"
#include "tests/trainers/files.h"

namespace lockstep::testing {
namespace {

class WeightsFile : public WithFiles {
 protected:
  static nn::Model net(std::uint64_t seed, std::int64_t outputs = 2) {
    return nn::Model(
        nn::Sequential(nn::Linear(3, 4), nn::Residual(nn::LayerNorm(4)), nn::Linear(4, outputs)),
        seed);
  }
};

TEST_F(WeightsFile, CarriesEveryBitToAnotherModel) {
  const nn::Model saved = net(1);
  nn::Model loaded = net(2);
  save_weights(saved, path("w"));
  load_weights(loaded, path("w"));
  EXPECT_EQ(values_of(loaded.weights()), values_of(saved.weights()));
}

TEST_F(WeightsFile, OpensTheTrainersModelOfFormatOne) {
  nn::Model model(
      nn::Sequential(nn::Linear(4, 8), nn::ReLU(), nn::Dropout(0.1F), nn::Linear(8, 3)));
  const std::vector<double> before = values_of(model.weights());
  load_weights(model, sample("format-1/model.safetensors"));
  EXPECT_NE(values_of(model.weights()), before);
}

TEST_F(WeightsFile, OneThatDoesNotFitIsRefusedAndChangesNothing) {
  nn::Model model = net(2);
  const auto is_refused = [&](const nn::Model& other, const Phrases& phrases) {
    save_weights(other, path("w"));
    return is_error(error_from([&] { load_weights(model, path("w")); }), ErrorKind::input, phrases);
  };
  EXPECT_TRUE(is_refused(net(1, 5), {"'2.weight' of shape [5, 4]", "[2, 4]"}));
  EXPECT_TRUE(is_refused(nn::Model(nn::Sequential(nn::Linear(3, 4))), {"lacks the model's '1."}));
  EXPECT_TRUE(is_refused(nn::Model(nn::Linear(3, 4)), {"'bias', which the model does not have"}));
  EXPECT_EQ(values_of(model.weights()), values_of(net(2).weights()));
  EXPECT_TRUE(is_error(error_from([&] { save_weights(model, path("no/folder")); }),
                       ErrorKind::storage, {"no/folder"}));
}

TEST_F(WeightsFile, AWeightThatIsNotFiniteLeavesTheLastGoodFile) {
  nn::Model model = net(1);
  save_weights(model, path("w"));
  const std::string good = read_file(path("w"));
  fill(model.weights().slice(0, 0, 1), std::numeric_limits<float>::quiet_NaN());
  EXPECT_TRUE(is_error(error_from([&] { save_weights(model, path("w")); }), ErrorKind::diverged,
                       {"not finite", "was not written"}));
  EXPECT_EQ(read_file(path("w")), good);
}

TEST_F(WeightsFile, AModelThatIsSplitOverRanksIsRefused) {
  on_ranks(2, [&](Group& world) {
    nn::Model model(nn::ColumnParallelLinear(world, 3, 4));
    EXPECT_TRUE(is_error(error_from([&] { save_weights(model, path("w")); }), ErrorKind::argument,
                         {"only a share"}));
    EXPECT_TRUE(is_error(error_from([&] { load_weights(model, path("w")); }), ErrorKind::argument,
                         {"only a share"}));
  });
}

}  // namespace
}  // namespace lockstep::testing

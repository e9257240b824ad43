#include <limits>

#include <lockstep/lockstep.h>
#include <lockstep/testing/ranks.h>

#include "tests/support/values.h"
#include "tests/trainers/files.h"
#include "tests/trainers/write_arrays.h"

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

TEST_F(WeightsFile, OneThatIsReadLaterGivesTheWeightsThatItHadWhenItWasOpened) {
  save_weights(net(1), path("w"));
  nn::Model model = net(2);
  read_model(path("w"), Reading::later).load_into(model);
  save_weights(net(3, 5), path("w"));
  EXPECT_EQ(values_of(model.weights()), values_of(net(1).weights()));
}

TEST_F(WeightsFile, OneThatIsOverwrittenBeforeItIsReadIsRefused) {
  save_weights(net(1), path("w"));
  save_weights(net(3), path("other"));
  // A clock's tick may be longer than this test.
  std::filesystem::last_write_time(
      path("w"), std::filesystem::last_write_time(path("w")) - std::chrono::hours(1));
  nn::Model model = net(2);
  read_model(path("w"), Reading::later).load_into(model);
  write("w", read_file(path("other")));
  EXPECT_TRUE(is_error(error_from([&] { (void)model.weights(); }), ErrorKind::input,
                       {path("w"), "was changed"}));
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

class TextModelFolder : public WithFiles {
 protected:
  void save(nn::Sequential layers, const std::map<std::string, std::string>& files) const {
    for (const auto& [name, bytes] : files) write(name, bytes);
    save_weights(nn::Model(std::move(layers)), path("model.safetensors"));
  }

  /// How many times over `read` reads the model's file.
  double times_read(const std::function<void()>& read) const {
    const auto bytes_so_far = [] { return std::stod(read_file("/proc/self/io").substr(7)); };
    const double before = bytes_so_far();
    read();
    return (bytes_so_far() - before) /
           static_cast<double>(std::filesystem::file_size(path("model.safetensors")));
  }

  const nn::GPTConfig gpt{.vocabulary = 10};
  const nn::LlamaConfig llama{.vocabulary = 10};
};

TEST_F(TextModelFolder, ItsWeightsAreReadOnce) {
  if (!read_file("/proc/self/io").starts_with("rchar: ")) GTEST_SKIP() << "needs /proc/self/io";
  save(nn::make_gpt(gpt), gpt_files(gpt, std::nullopt));
  EXPECT_NEAR(times_read([&] { read_gpt(path()); }), 1, 0.3);
  save(nn::make_llama(llama), llama_files(llama, std::nullopt));
  EXPECT_NEAR(times_read([&] { read_llama(path()); }), 1, 0.3);
}

TEST_F(TextModelFolder, ATiedHeadMayStandForItsEmbeddingButNotDifferFromIt) {
  save(nn::make_gpt(gpt), gpt_files(gpt, std::nullopt));
  const SavedModel whole = read_model(path());
  const Tensor& embedding = whole.parameters.at("transformer.wte.weight");
  const auto save_with = [&](const ConstView& head, bool has_embedding) {
    detail::NamedArrays arrays{{"lm_head.weight", head}};
    for (const auto& [name, array] : whole.parameters) {
      if (has_embedding || &array != &embedding) arrays.emplace_back(name, array);
    }
    write_arrays(path("model.safetensors"), arrays, {});
  };
  for (const Reading reading : {Reading::now, Reading::later}) {
    for (const bool has_embedding : {false, true}) {
      save_with(embedding, has_embedding);
      nn::Model model(nn::make_gpt(gpt), 1);
      read_gpt(path(), reading).weights.load_into(model);
      EXPECT_TRUE(equal(model.weights(), nn::Model(nn::make_gpt(gpt)).weights()));
    }
    const auto read = [&] { read_gpt(path(), reading); };
    save_with(embedding * 2, true);
    EXPECT_TRUE(is_error(error_from(read), ErrorKind::input, {"an lm_head of its own"}));
    save_with(embedding * std::numeric_limits<float>::infinity(), false);
    EXPECT_TRUE(is_error(error_from(read), ErrorKind::input, {"not finite"}));
  }
}

TEST_F(TextModelFolder, AnyOfItsSettingsThatIsNoJsonIsRefusedByName) {
  for (const std::string name : {"config.json", "generation_config.json"}) {
    save(nn::make_gpt(gpt), gpt_files(gpt, std::nullopt));
    write(name, "{");
    EXPECT_TRUE(is_error(error_from([&] { read_gpt(path()); }), ErrorKind::input,
                         {"/" + name + " is damaged"}));
  }
}

}  // namespace
}  // namespace lockstep::testing

// Several micro-batches in one pass, and sums in shared memory.
#include <sys/resource.h>

#include <lockstep/lockstep.h>

#include "tests/support/expect.h"
#include "tests/support/values.h"

namespace lockstep::testing {
namespace {

/// Changes nothing, and notes how many rows each pass has.
class RowCounter : public nn::Layer {
 public:
  RowCounter(std::vector<std::int64_t>& rows, bool takes_many)
      : rows_(rows), takes_many_(takes_many) {}
  LastingView forward(const ConstView& input, nn::Context& /*context*/) const override {
    return input;
  }
  LastingView backward(const ConstView& gradient, nn::Context& /*context*/) const override {
    rows_.push_back(gradient.shape()[0]);
    return gradient;
  }
  bool takes_many_micro_batches() const override { return takes_many_; }

 private:
  std::vector<std::int64_t>& rows_;
  bool takes_many_;
};

// Classes that derive from built-in ones, and might break their rules.
struct OwnLinear : nn::Linear {
  using Linear::Linear;
};
struct OwnLoss : nn::MeanSquaredError {};
struct OwnData : TensorDataset {
  using TensorDataset::TensorDataset;
};

struct Passes {
  std::vector<std::int64_t> rows;
  std::string digest;
};

/// One step, on samples of `rows_each` rows.
template <class First = nn::Linear, class Loss = nn::MeanSquaredError, class Data = TensorDataset>
Passes passes_of(const Group& group, const TrainerOptions& options, bool takes_many,
                 std::int64_t rows_each = 3) {
  Passes passes;
  const Data data(random_tensor({options.batch_size, rows_each, 2}, 1),
                  random_tensor({options.batch_size, rows_each, 1}, 2));
  nn::Model model(nn::Sequential(First(2, 64), nn::LayerNorm(64), nn::Dropout(0.1F),
                                 nn::Residual(nn::GELU()), RowCounter(passes.rows, takes_many),
                                 nn::Linear(64, 1)));
  const Loss loss;
  nn::SGD optimizer;
  Trainer trainer(group, model, loss, optimizer, data, options);
  trainer.step();
  passes.digest = trainer.digest() + fingerprint(trainer.progress().batch_loss);
  return passes;
}

LOCKSTEP_TEST(Passes, HowManyMicroBatchesShareOneChangesNoBit, 3) {
  for (const int micro_batches : {1, 2, 5, 8, 13, 40}) {
    TrainerOptions options{.batch_size = 29, .micro_batches = micro_batches};
    const std::string one_by_one = passes_of(world.subgroup({world.rank()}), options, false).digest;
    EXPECT_EQ(passes_of(world.subgroup({world.rank()}), options, true).digest, one_by_one);
    for (const std::string& sync : sync_strategies()) {
      options.sync = sync;
      EXPECT_EQ(passes_of(world, options, true).digest, one_by_one) << micro_batches << sync;
    }
  }
}

LOCKSTEP_TEST(Passes, ASlowLayerSlowsOnlyItselfButALossOrDataDecideForAll, 1) {
  const TrainerOptions options{.batch_size = 12, .micro_batches = 3};
  EXPECT_THAT(passes_of(world, options, true).rows, ElementsAre(12));
  EXPECT_THAT(passes_of(world, options, false).rows, ElementsAre(4, 4, 4));
  EXPECT_THAT(passes_of<OwnLinear>(world, options, true).rows, ElementsAre(12));
  EXPECT_THAT((passes_of<nn::Linear, OwnLoss>(world, options, true).rows), ElementsAre(4, 4, 4));
  EXPECT_THAT((passes_of<nn::Linear, nn::MeanSquaredError, OwnData>(world, options, true).rows),
              ElementsAre(4, 4, 4));
}

LOCKSTEP_TEST(Passes, MoreMicroBatchesStillMeanLessMemory, 1) {
  const auto longest = [&](int micro_batches, std::int64_t rows_each) {
    return std::ranges::max(
        passes_of(world, {.batch_size = 32, .micro_batches = micro_batches}, true, rows_each).rows);
  };
  // Small samples share a pass by eights.
  EXPECT_EQ(longest(16, 1), 16);
  EXPECT_EQ(longest(32, 1), 8);
  // Eight of these take about 16 MiB.
  EXPECT_EQ(longest(2, 1000), 16);
  EXPECT_EQ(longest(4, 1000), 8);
}

TEST(Passes, EndsThatDoNotFitAreRefused) {
  const Tensor x = Tensor::ones({4, 2});
  nn::Context context;
  const auto forward = [&](const nn::Model& model, std::vector<std::int64_t> ends) {
    model.forward(x, context, {.micro_batch_ends = ends});
  };
  const nn::Model model(nn::Linear(2, 1));
  EXPECT_TRUE(refuses([&] { forward(model, {2, 5}); }, {"4 rows", "2, 5"}));
  EXPECT_TRUE(refuses([&] { forward(model, {3, 2, 4}); }, {"rise"}));
  EXPECT_TRUE(refuses([&] { forward(model, std::vector<std::int64_t>(9, 4)); }, {"at most 8"}));
  struct Talks : OwnLinear {
    using OwnLinear::OwnLinear;
    bool communicates() const override { return true; }
  };
  EXPECT_TRUE(refuses([&] { forward(nn::Model(Talks(2, 1)), {2, 4}); }, {"only one micro-batch"}));
}

void fill_with_count(const Range& micro_batches, const Buffer& out) {
  fill(View::of(out), static_cast<double>(micro_batches.size()));
}

/// Whether a member sees what rank 0 writes into its sums.
bool sums_are_shared(const Group& world, const std::string& strategy) {
  const auto sync = make_gradient_sync(world, 5000, {.strategy = strategy, .extras = 1});
  const auto [gradient, extras] = sync->sum_many(8, fill_with_count);
  EXPECT_THAT(values_of(ConstView::of(gradient)), Each(8));
  world.barrier();
  if (world.rank() == 0) *const_cast<float*>(extras.data<float>()) = -1;
  world.barrier();
  int seen = *extras.data<float>() == -1 ? 1 : 0;
  world.all_reduce(seen, ReduceOp::min);
  return seen == 1;
}

TEST(SharedSums, OnOneHostAllReadTheSameMemoryUnlessTheSystemRefusesIt) {
  on_ranks(3,
           [](Group& world) {
             for (const std::string& strategy : sync_strategies())
               EXPECT_EQ(sums_are_shared(world, strategy), strategy != "sharded") << strategy;
             const rlimit small_files{10'000, 10'000};
             setrlimit(RLIMIT_FSIZE, &small_files);
             for (const std::string& strategy : sync_strategies())
               EXPECT_FALSE(sums_are_shared(world, strategy)) << strategy;
           },
           {.job = {.backend = "shm"}});
}

TEST(SharedSums, AMemberMayChangeItsSumsAndRunAheadOfTheOthers) {
  on_ranks(
      3,
      [](Group& world) {
        for (const std::string& strategy : sync_strategies()) {
          const auto sync = make_gradient_sync(world, 900, {.strategy = strategy});
          for (int step = 0; step < 6; ++step) {
            const View sums = View::of(
                sync->sum([&](int, const Buffer& out) { fill(View::of(out), step); }).gradient);
            if (world.rank() == step % 3) sleep_for(0.005);
            EXPECT_THAT(values_of(sums), Each(8 * step)) << strategy;
            fill(sums, -1);
          }
        }
      },
      {.job = {.backend = "shm"}});
}

TEST(SharedSums, AStepPairsWithNeitherAnotherSyncNorABarrier) {
  for (const std::string& strategy : sync_strategies()) {
    for (const bool is_barrier : {false, true}) {
      const JobOutcome outcome =
          run_job(2,
                  [&](Group& world) {
                    const std::array syncs{make_gradient_sync(world, 900, {.strategy = strategy}),
                                           make_gradient_sync(world, 900, {.strategy = strategy})};
                    for (const auto& sync : syncs) sync->sum_many(8, fill_with_count);
                    if (is_barrier && world.rank() == 0) world.barrier();
                    syncs.at(is_barrier ? 0 : world.rank())->sum_many(8, fill_with_count);
                  },
                  {.job = {.backend = "shm"}});
      EXPECT_TRUE(is_error(outcome.failure, ErrorKind::mismatch,
                           {is_barrier ? "barrier" : "gradient sync 2"}));
    }
  }
}

TEST(SharedSums, MembersThatDifferInTheirLengthsAreStillToldSo) {
  const JobOutcome outcome =
      run_job(2,
              [](Group& world) {
                make_gradient_sync(world, 900 + world.rank())->sum_many(8, fill_with_count);
              },
              {.job = {.backend = "shm"}});
  for (const RankOutcome& rank : outcome.ranks)
    EXPECT_TRUE(is_error(rank.error, ErrorKind::mismatch, {"900", "901"}));
}

}  // namespace
}  // namespace lockstep::testing

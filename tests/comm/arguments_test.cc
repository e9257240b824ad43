// Mistakes that one rank can see by itself. They throw at once, and leave the group usable.
#include <span>

#include "tests/support/expect.h"

namespace lockstep::testing {
namespace {

LOCKSTEP_TEST(Arguments, ARankOutOfRangeIsRefusedWithTheCallersLine, 2) {
  int x = 1;
  const std::string place = "arguments_test.cc:" + std::to_string(__LINE__ + 1);
  EXPECT_TRUE(
      refuses([&] { world.broadcast(x, 2); }, {"broadcast at " + place, "root is 2", "0 to 1"}));
  EXPECT_TRUE(refuses([&] { world.send(x, -1); }, {"destination is -1"}));
  EXPECT_TRUE(refuses([&] { world.recv_async(x, 7).wait(); }, {"source is 7"}));
  EXPECT_TRUE(refuses([&] { world.world_rank(2); }, {"is 2"}));
  world.all_reduce(x);
  EXPECT_EQ(x, 2);
}

LOCKSTEP_TEST(Arguments, AWorldRankAsTheRootOfASubgroupGetsTheMemberList, 4) {
  const Group group = world.subgroup({2, 3});
  int x = 0;
  if (group.is_member()) {
    EXPECT_TRUE(refuses([&] { group.broadcast(x, 2); },
                        {"root is 2", "{2, 3}", "world rank 2 is rank 0 here"}));
  } else {
    EXPECT_EQ(group.rank(), -1);
    EXPECT_TRUE(refuses([&] { group.broadcast(x, 0); }, {"not a member", "{2, 3}"}));
    EXPECT_TRUE(refuses([&] { group.split(0); }, {"not a member"}));
    EXPECT_TRUE(refuses([&] { group.subgroup({0}); }, {"not a member"}));
  }
}

LOCKSTEP_TEST(Arguments, ABadMemberListIsRefused, 2) {
  EXPECT_TRUE(refuses([&] { world.subgroup({}); }, {"at least one member"}));
  EXPECT_TRUE(refuses([&] { world.subgroup({0, 2}); }, {"a member is 2"}));
  EXPECT_TRUE(refuses([&] { world.subgroup({1, 1}); }, {"rank 1 twice"}));
}

LOCKSTEP_TEST(Arguments, PartsMustSuitTheGroupAndTheInput, 2) {
  const std::vector<float> in(3);
  std::vector<float> four(4);
  std::vector<float> seven(7);
  std::vector<int> six_ints(6);
  std::vector<std::vector<float>> three_parts(3, in);
  std::vector<std::vector<float>> ragged{in, four};
  EXPECT_TRUE(
      refuses([&] { world.all_gather(in, four); }, {"float32[4]", "float32[3]", "6 elements"}));
  EXPECT_TRUE(refuses([&] { world.all_gather(in, seven); }, {"float32[7]", "2 equal parts"}));
  EXPECT_TRUE(refuses([&] { world.all_gather(in, six_ints); }, {"int32[6]", "float32[3]"}));
  EXPECT_TRUE(refuses([&] { world.all_gather(in, three_parts); }, {"3 parts", "2 members"}));
  EXPECT_TRUE(refuses([&] { world.all_gather(in, ragged); }, {"part 1", "float32[4]"}));
  EXPECT_TRUE(refuses([&] { world.all_gatherv(in, Parts::cut(four, {2, 2})); },
                      {"float32[2]", "float32[3]"}));
  EXPECT_TRUE(refuses([&] { world.gather(in, {}, world.rank()); }, {"float32[0]", "6 elements"}));
}

LOCKSTEP_TEST(Arguments, PartsLieAlongTheFirstAxis, 2) {
  std::vector<float> in(6);
  std::vector<float> out(12);
  const ConstBuffer part(in.data(), DType::float32, {2, 3});
  const auto whole = [&](const Shape& shape) { return Buffer(out.data(), DType::float32, shape); };
  for (const Shape& shape : {Shape{12}, Shape{2, 2, 3}, Shape{4, 3}})
    world.all_gather(part, whole(shape));
  world.all_gather(in, whole({2, 3, 2}));
  EXPECT_TRUE(
      refuses([&] { world.all_gather(part, whole({2, 6})); }, {"[2, 6]", "[2, 3]", "first axis"}));
  EXPECT_TRUE(refuses([&] { world.all_gather(in, whole({3, 4})); }, {"[3, 4]", "first axis"}));
  EXPECT_TRUE(refuses(
      [&] { world.all_gather(part, {whole({3, 2}), Buffer(&out[6], DType::float32, {6})}); },
      {"[3, 2]", "[2, 3]"}));
}

LOCKSTEP_TEST(Arguments, AnOutputMayNotOverlapAnInput, 2) {
  std::vector<int> x(4);
  const std::span all(x);
  EXPECT_TRUE(refuses([&] { world.all_to_all(x, x); }, {"share memory"}));
  EXPECT_TRUE(refuses([&] { world.all_gather(all.subspan(1, 2), x); }, {"share memory"}));
  EXPECT_TRUE(refuses([&] { world.reduce_scatter(x, all.first(2)); }, {"slot 0", "share memory"}));
  EXPECT_TRUE(refuses([&] { world.send_recv(x, 1 - world.rank(), x, 1 - world.rank()); },
                      {"share memory"}));
}

LOCKSTEP_TEST(Arguments, ARankCannotWaitForItself, 1) {
  int x = 0;
  float y = 0;
  EXPECT_TRUE(refuses([&] { world.send(x, 0); }, {"would wait for itself"}));
  EXPECT_TRUE(refuses([&] { world.recv(x, 0); }, {"would wait for itself"}));
  EXPECT_TRUE(refuses([&] { world.send_recv(x, 0, y, 0); }, {"int32[1]", "float32[1]"}));
}

LOCKSTEP_TEST(Arguments, MemoryThatIsNotThereIsRefused, 1) {
  EXPECT_TRUE(
      refuses([&] { world.all_reduce(Buffer(nullptr, DType::float32, {2})); }, {"null pointer"}));
}

TEST(JobOptions, ABadOneIsNamedByItsField) {
  const auto body = [](Group&) {};
  EXPECT_THAT(run_job(1, body, {.job = {.timeout = Seconds(0)}}).log,
              HasSubstr("JobOptions::timeout must"));
}

}  // namespace
}  // namespace lockstep::testing

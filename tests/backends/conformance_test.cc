// What every backend must do. It runs on each, at several world sizes.
#include <cmath>
#include <deque>
#include <limits>
#include <numeric>
#include <tuple>

#include <fmt/format.h>

#include "tests/backends/model.h"
#include "tests/backends/random_program.h"
#include "tests/backends/setups.h"
#include "tests/support/expect.h"

namespace lockstep::testing {
namespace {

constexpr std::array data_calls{Call::broadcast,      Call::all_reduce, Call::reduce,
                                Call::gather,         Call::scatter,    Call::all_gather,
                                Call::reduce_scatter, Call::all_to_all, Call::send_recv};

void check_step(const Group& group, const Step& step) {
  Trial trial(group, step);
  trial.run();
  EXPECT_EQ(trial.complaint(), "");
}

/// A Trial's buffers are on the setup's device, and plain variables on the host.
class Conformance : public ::testing::TestWithParam<std::tuple<Arrangement, int>> {
 protected:
  static RunOptions options(bool check_signatures = true) {
    const auto& [backend, device] = std::get<0>(GetParam());
    return {.job = {.backend = backend, .device = device, .check_signatures = check_signatures},
            .deadline = Seconds(200)};
  }
  static void on_all_ranks(const RankBody& body, bool check_signatures = true) {
    on_ranks(std::get<1>(GetParam()), body, options(check_signatures));
  }
  /// For messages, which need two.
  static void on_one_more_rank(const RankBody& body) {
    on_ranks(std::get<1>(GetParam()) + 1, body, options());
  }
};

INSTANTIATE_TEST_SUITE_P(Backends, Conformance,
                         ::testing::Combine(::testing::ValuesIn(setups_under_test()),
                                            ::testing::Values(1, 2, 3, 5)),
                         [](const auto& test) {
                           const auto& setup = std::get<0>(test.param);
                           return fmt::format("{}_{}_{}", setup.backend, to_string(setup.device),
                                              std::get<1>(test.param));
                         });

TEST_P(Conformance, EveryCallInEveryDtype) {
  on_all_ranks([](Group& world) {
    for (const DType dtype : all_dtypes) {
      for (const Call call : data_calls) check_step(world, {call, dtype, 7, world.size() - 1});
      for (const Call call : part_calls)
        check_step(world, {.call = call, .dtype = dtype, .length = 7, .uneven = true});
    }
  });
}

TEST_P(Conformance, EveryReductionInEveryDtype) {
  on_all_ranks([](Group& world) {
    for (const DType dtype : all_dtypes) {
      for (const ReduceOp op : all_ops) {
        for (const Call call : {Call::all_reduce, Call::reduce, Call::reduce_scatter})
          check_step(world, {call, dtype, 37, 0, op});
      }
    }
  });
}

TEST_P(Conformance, EveryRootWithFlatAndListedParts) {
  on_all_ranks([](Group& world) {
    for (int root = 0; root < world.size(); ++root) {
      for (const bool listed : {false, true}) {
        for (const Call call : data_calls)
          check_step(world,
                     {.call = call, .length = 5, .root = root, .listed = listed, .salt = root});
        for (const Call call : part_calls) {
          check_step(world, {.call = call,
                             .length = 5,
                             .root = root,
                             .uneven = true,
                             .listed = listed,
                             .salt = root});
        }
      }
    }
  });
}

TEST_P(Conformance, EmptyIndivisibleAndLargeSizes) {
  on_all_ranks([](Group& world) {
    // The largest spans several of a ring's segments.
    for (const std::int64_t length : {0, 1, 2, 11, 1031, 300007}) {
      const DType dtype = length > 2000 ? DType::float64 : DType::float32;
      for (const Call call : data_calls) check_step(world, {call, dtype, length, world.size() / 2});
      if (length > 2000) continue;
      for (const Call call : part_calls)
        check_step(world, {.call = call, .length = length, .uneven = true, .salt = 3});
    }
  });
}

TEST_P(Conformance, NanPropagatesThroughMinAndMaxFromAnyMember) {
  on_all_ranks([](Group& world) {
    for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
      for (const ReduceOp op : {ReduceOp::min, ReduceOp::max}) {
        // Each member spoils every size-th element, but for the last.
        std::vector<double> values(41, world.rank());
        for (int i = world.rank(); i < 40; i += world.size()) values[i] = std::nan("");
        Array x(dtype, values, world.device());
        world.all_reduce(x.buffer(), op);
        values = x.values();
        EXPECT_EQ(values.back(), op == ReduceOp::min ? 0 : world.size() - 1);
        values.pop_back();
        EXPECT_THAT(values, Each(::testing::IsNan()));
      }
    }
  });
}

TEST_P(Conformance, AMeanDoesNotOverflowANarrowDtypeButASumWraps) {
  on_all_ranks([](Group& world) {
    std::uint8_t byte = 250;
    Float16 half(60000);
    int most = std::numeric_limits<int>::max();
    world.all_reduce(byte, ReduceOp::mean);
    world.all_reduce(half, ReduceOp::mean);
    world.all_reduce(most, ReduceOp::mean);
    EXPECT_EQ(byte, 250);
    EXPECT_EQ(static_cast<float>(half), 60000);
    EXPECT_EQ(most, std::numeric_limits<int>::max());
    world.all_reduce(byte);
    EXPECT_EQ(byte, 250 * world.size() % 256);
  });
}

TEST_P(Conformance, AllMembersGetTheSameBitsOfAnInexactSum) {
  on_all_ranks([](Group& world) {
    std::vector<float> x(999);
    for (int i = 0; i < 999; ++i)
      x[i] = std::exp(static_cast<float>((i * 7 + world.rank() * 13) % 31) - 15);
    world.all_reduce(x);
    std::vector<float> first = x;
    world.broadcast(first, 0);
    EXPECT_EQ(x, first);
  });
}

TEST_P(Conformance, TheSingleBufferMayBeTheCallersOwnPart) {
  on_all_ranks([](Group& world) {
    std::vector<int> ascending(world.size());
    std::iota(ascending.begin(), ascending.end(), 10);
    std::vector<int> all(world.size());
    int& own = all[world.rank()] = 10 + world.rank();
    world.gather(own, all, 0);
    if (world.rank() == 0) {
      EXPECT_EQ(all, ascending);
    } else {
      own = 0;
    }
    world.scatter(all, own, 0);
    world.all_gather(own, all);
    EXPECT_EQ(all, ascending);
  });
}

TEST_P(Conformance, NobodyLeavesABarrierBeforeAllHaveComeToIt) {
  for (const bool check_signatures : {true, false}) {
    on_all_ranks(
        [](Group& world, Store& store) {
          for (int late = 0; late < world.size(); ++late) {
            if (world.rank() == late) sleep_for(0.03);
            store.add(std::to_string(late), 1);
            world.barrier();
            EXPECT_EQ(store.add(std::to_string(late), 0), world.size());
          }
        },
        check_signatures);
  }
}

TEST_P(Conformance, MessagesMatchInOrderAndASendWaitsForItsReceive) {
  on_one_more_rank([](Group& world, Store& store) {
    const int last = world.size() - 1;
    for (int length = 0; length < 3; ++length) {
      std::vector<int> message(length, world.rank() == 0 ? length : -1);
      if (world.rank() == 0) {
        world.send(message, last);
        EXPECT_TRUE(store.contains(std::to_string(length)));
      } else if (world.rank() == last) {
        sleep_for(0.03);
        store.set(std::to_string(length), "");
        world.recv_async(message, 0).wait();
        EXPECT_THAT(message, Each(length));
      }
    }
  });
}

TEST_P(Conformance, NeitherHalfOfASendRecvHoldsUpTheOther) {
  on_one_more_rank([](Group& world) {
    // A token goes round the ring; only rank 0 does both halves at once.
    const int next = (world.rank() + 1) % world.size();
    const int previous = (world.rank() + world.size() - 1) % world.size();
    int token = 0;
    if (world.rank() == 0) {
      world.send_recv(1, next, token, previous);
      EXPECT_EQ(token, world.size());
    } else {
      world.recv(token, previous);
      world.send_async(++token, next).wait();
    }
  });
}

TEST_P(Conformance, SubgroupsCountRanksInTheOrderListed) {
  on_all_ranks([](Group& world) {
    std::vector<int> members;  // Descending, and without rank 1.
    for (int rank = world.size() - 1; rank >= 0; --rank) {
      if (rank != 1) members.push_back(rank);
    }
    const Group group = world.subgroup(members);
    ASSERT_EQ(group.is_member(), world.rank() != 1);
    ASSERT_EQ(group.size(), members.size());
    if (!group.is_member()) return;
    EXPECT_EQ(group.world_rank(group.rank()), world.rank());
    std::vector<int> order(group.size());
    group.all_gather(world.rank(), order);
    EXPECT_EQ(order, members);
    for (const Call call : data_calls) check_step(group, {call, DType::int32, 9, group.size() - 1});

    const Group inner = group.subgroup({0});
    EXPECT_EQ(inner.world_rank(0), members.front());
    // A second handle shares the first one's sequence, so members may use either.
    (world.rank() == 0 ? group : world.subgroup(members)).barrier();
  });
}

TEST_P(Conformance, SplitOrdersByKeyThenRank) {
  on_all_ranks([](Group& world) {
    const Group same_parity = world.split(world.rank() % 2, -world.rank());
    std::vector<int> expected;
    for (int rank = world.size() - 1; rank >= 0; --rank) {
      if (rank % 2 == world.rank() % 2) expected.push_back(rank);
    }
    std::vector<int> order(same_parity.size());
    same_parity.all_gather(world.rank(), order);
    EXPECT_EQ(order, expected);

    const Group all_but_first = world.split(world.rank() == 0 ? -1 : 5);
    EXPECT_EQ(all_but_first.rank(), world.rank() - 1);
  });
}

TEST_P(Conformance, OperationsInFlightRunInTheOrderIssued) {
  on_all_ranks([](Group& world) {
    // Each works on the one before's result, and the last is a blocking call.
    int x = world.rank() == 0 ? 1 : -1;
    const Pending first = world.broadcast_async(x, 0);
    const Pending second = world.all_reduce_async(x);
    const Pending third = world.all_reduce_async(x);
    world.all_reduce(x);
    EXPECT_TRUE(first.done() && second.done());
    EXPECT_EQ(x, world.size() * world.size() * world.size());

    x = 1;
    {
      const Pending dropped = world.all_reduce_async(x);
    }
    EXPECT_EQ(x, world.size());
  });
}

TEST_P(Conformance, AnAsynchronousCallReturnsBeforeThePeersArrive) {
  on_all_ranks([](Group& world, Store& store) {
    if (world.rank() != 0) store.wait({"issued"});
    const Pending barrier = world.barrier_async();
    if (world.rank() == 0) {
      EXPECT_TRUE(world.size() == 1 || !barrier.done());
      store.set("issued", "");
    }
    barrier.wait();
    EXPECT_TRUE(barrier.done());
  });
}

TEST_P(Conformance, RandomProgramsMatchTheSequentialModel) {
  for (const bool check_signatures : {true, false}) {
    on_all_ranks(
        [&](Group& world) {
          for (unsigned seed = 0; seed < 6; ++seed)
            run_random_program(world, seed + (check_signatures ? 0 : 100));
        },
        check_signatures);
  }
}

}  // namespace
}  // namespace lockstep::testing

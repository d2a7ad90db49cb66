#include "kernel/collectives_test.hpp"

#include <bit>

#include "support/fixture.hpp"
#include "support/oracles.hpp"
#include "support/random.hpp"

namespace halftile::test {
namespace {

using Collectives = DeviceTest;
INSTANTIATE_TEST_SUITE_P(, Collectives, every_device(), testing::PrintToStringParamName());

TEST_P(Collectives, EveryThreadGetsItsGroupsValueInOrder) {
  if (on_cpu() || device().kind == Device::Kind::hip) GTEST_SKIP() << "not built for this device";
  for (const auto [threads, group] : std::vector<std::array<int, 2>>{
           {320, 1}, {320, 2}, {320, 16}, {320, 32}, {320, 64}, {320, 320}, {1024, 128}, {1024, 1024}}) {
    const Elements reals = generate(threads, [](std::int64_t i) { return (hash(1, i) & 0x83ffffff) | 0x3c000000; });
    std::vector<ThreadValues> before(threads);
    for (int i = 0; i < threads; ++i) {
      before[i] = {{static_cast<std::uint16_t>(hash(2, i) | 1), static_cast<std::uint16_t>(hash(3, i)), 1},
                   std::bit_cast<float>(static_cast<std::uint32_t>(reals[i]))};
    }
    Buffer memory(threads * sizeof(ThreadValues), device());
    memory.copy_from(std::as_bytes(std::span(before)));
    kernel::dispatch(device(), [&, threads = threads, group = group]<kernel::Target kOn>() {
      reduce_in_block<kOn>(reinterpret_cast<ThreadValues*>(memory.data()), threads, group);
    });
    std::vector<ThreadValues> after(threads);
    memory.copy_to(std::as_writable_bytes(std::span(after)));

    const Elements sums = oracle::reduce(Reduction::sum, DType::f32, {threads / group, group}, reals, 1);
    for (int i = 0; i < threads; ++i) {
      Affine want{1, 0, 0};
      for (int j = 0; j < group; ++j) want = compose(want, before[i / group * group + j].map);
      const Affine got = after[i].map;
      ASSERT_TRUE(got.factor == want.factor && got.term == want.term && got.count == group) << i << " of " << group;
      ASSERT_EQ(std::bit_cast<std::uint32_t>(after[i].real), sums[i / group]) << i << " of " << group;
    }
  }
}

}  // namespace
}  // namespace halftile::test

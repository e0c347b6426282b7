// What only the host executor needs tested.
#include <cstdint>
#include <cstdlib>

#include "support/executors.hpp"

namespace lossfold::test {
namespace {

TEST_CASE("the host counts 2^32 + 5 elements", "[large]") {
  constexpr index_t size = (index_t{1} << 32) + 5;
  // Pages that are only read take no memory.
  const std::shared_ptr<std::uint8_t> x(static_cast<std::uint8_t*>(std::calloc(size, 1)), std::free);
  if (x == nullptr) SKIP("4 GiB cannot be reserved");
  x.get()[0] = 1;
  x.get()[size / 2] = 2;
  x.get()[size - 1] = 4;
  CHECK(sum(host_executor{}, square{}, view(x.get(), size)) == 21);
  CHECK(sum(host_executor{}, square{}, view(x.get(), {2, 2}, {size - 2, 1})) == 17);
}

TEST_CASE("a host executor needs a thread") {
  CHECK(host_executor{4}.threads() == 4);
  CHECK_REJECTED("at least 1 thread, not 0", host_executor{0});
}

TEST_CASE("a functor is not called on elements that are dropped") {
  const std::vector<float> table{10, 20};
  const auto look_up = [&](float index) { return table.at(static_cast<std::size_t>(index)); };
  CHECK(mean(host_executor{}, ignore_target(look_up, 100), std::vector<int>{1, 100, 0}) == 15);
  CHECK_THROWS_AS(mean(host_executor{}, look_up, std::vector<int>{1, 100, 0}), std::out_of_range);
}

}  // namespace
}  // namespace lossfold::test

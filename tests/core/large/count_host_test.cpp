// More elements than 32 bits count. This folder is optimised even under the sanitizers.
#include <cstdint>
#include <cstdlib>

#include "support/executors.hpp"

namespace lossfold::test {
namespace {

// A functor that no other file uses, so that the linker cannot pick another file's unoptimised loops.
struct own_square : square {};

TEST_CASE("the host counts 2^32 + 5 elements", "[large]") {
  constexpr index_t size = (index_t{1} << 32) + 5;
  // Pages that are only read take no memory.
  const std::shared_ptr<std::uint8_t> x(static_cast<std::uint8_t*>(std::calloc(size, 1)), std::free);
  if (x == nullptr) SKIP("4 GiB cannot be reserved");
  x.get()[0] = 1;
  x.get()[size / 2] = 2;
  x.get()[size - 1] = 4;
  CHECK(sum(host_executor{}, own_square{}, view(x.get(), size)) == 21);
  CHECK(sum(host_executor{}, own_square{}, view(x.get(), {2, 2}, {size - 2, 1})) == 17);
}

}  // namespace
}  // namespace lossfold::test

// Heads with CBLAS's products.
#include <lossfold/interop/cblas.hpp>

#include "heads/support.hpp"

namespace lossfold::test {
namespace {

TEMPLATE_TEST_CASE("a head runs on CBLAS", "", float, double, bf16) {
  check_classifications<TestType>(host_executor{}, cblas{});
}

}  // namespace
}  // namespace lossfold::test

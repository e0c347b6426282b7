// Indexing and printing views, and the version.
#include <fstream>
#include <numeric>
#include <sstream>

#include "support/executors.hpp"

namespace lossfold::test {
namespace {

template <class View>
std::string printed(const View& array) {
  std::ostringstream text;
  text << array;
  return text.str();
}

TEST_CASE("the host indexes a view") {
  std::vector<float> items{1, 2, 3, 4, 5, 6};
  const auto flat = view(items.data(), 6);
  flat[1] = 20;
  CHECK(std::accumulate(flat.begin(), flat.end(), 0.0) == 39);

  const auto transposed = view(items.data(), {3, 2}, {1, 3});
  CHECK(transposed(1, 0) == 20);
  CHECK(transposed(std::size_t{2}, 1) == 6);
  CHECK(view(items.data() + 5, {3}, {-2})[2] == 20);
  CHECK(view(items.data(), dims{})() == 1);
  CHECK_REJECTED("a view of shape (3, 2) has no element (0, 2)", transposed(0, 2));
  CHECK_REJECTED("has no element (-1, 0)", transposed(-1, 0));
  CHECK_REJECTED("has no element (1)", transposed[1]);
}

TEST_CASE("the host prints a view") {
  const std::vector<signed char> bytes{65, 66, 67, 68};
  CHECK(printed(view(bytes.data(), {2, 2}, {1, 2})) == "[[65, 67], [66, 68]]");
  CHECK(printed(view(bytes.data(), 0)) == "[]");
  const bf16 half(0.5F);
  CHECK(printed(view(&half, 1)) == "[0.5]");
  CHECK(printed(view(&half, dims{})) == "0.5");
  std::vector<int> many(1001);
  std::iota(many.begin(), many.end(), 0);
  CHECK(printed(view(many.data(), {1, 1001})) == "[[0, 1, 2, ..., 998, 999, 1000]]");
}

TEST_CASE("the headers have the Python package's version") {
  std::ostringstream package;
  package << std::ifstream("python/lossfold/__init__.py").rdbuf();
  std::ostringstream line;
  line << "\n__version__ = \"" << LOSSFOLD_VERSION / 10000 << '.' << LOSSFOLD_VERSION / 100 % 100 << '.'
       << LOSSFOLD_VERSION % 100 << "\"\n";
  CHECK_THAT(package.str(), Catch::Matchers::ContainsSubstring(line.str()));
}

}  // namespace
}  // namespace lossfold::test

// Thrust's and libcu++'s iterators, and the toolkit's vector types, as operands.
#include <thrust/device_vector.h>
#include <thrust/iterator/constant_iterator.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/permutation_iterator.h>
#include <thrust/iterator/transform_iterator.h>
#include <thrust/iterator/zip_iterator.h>

#include <cuda/std/iterator>
#include <sstream>

#include "support/executors.hpp"

namespace lossfold::test {
namespace {

using device_floats = thrust::device_vector<float>;

template <class Iterator>
using flat_view_of = decltype(view(std::declval<Iterator>(), 1));

// What is contiguous keeps its wide loads. A reverse iterator has the members of a vector's, but is not.
static_assert(std::is_same_v<flat_view_of<thrust::device_ptr<float>>, flat_view<float>>);
static_assert(std::is_same_v<flat_view_of<device_floats::iterator>, flat_view<float>>);
static_assert(std::is_same_v<flat_view_of<device_floats::const_iterator>, flat_view<const float>>);
static_assert(detail::is_iterator_view<flat_view_of<device_floats::reverse_iterator>>);

struct scaled_difference {
  float scale;

  __device__ float operator()(const thrust::tuple<float, float>& pair) const {
    return scale * (thrust::get<0>(pair) - thrust::get<1>(pair));
  }
};

TEST_CASE("Thrust's and libcu++'s iterators are operands") {
  const auto gpu = make_executor();
  const array<> table{10, 20, 30, 40};
  const array<int> picks{3, 0, 3};
  const thrust::device_ptr<float> values(table.data());
  const auto picked = lf::view(thrust::make_permutation_iterator(values, picks.data()), 3);
  const auto ramp = lf::view(thrust::counting_iterator<int>(1), 3);
  const float error = lf::sum(gpu, lf::mse{}, picked, ramp);
  CHECK(error == 39 * 39 + 8 * 8 + 37 * 37);

  const auto steps =
      thrust::make_transform_iterator(thrust::make_zip_iterator(values + 1, values), scaled_difference{2});
  const auto reversed = cuda::std::make_reverse_iterator(table.data() + 4);
  CHECK(sum(gpu, weighted(mse{}), view(steps, 3), view(reversed, 3),
            view(thrust::make_constant_iterator(2.0F), 3)) == 2 * (20 * 20 + 10 * 10));
  CHECK(view(values, {2, 2}).data == table.data());
}

TEST_CASE("a lane of float4 or of half2 is an operand, and a view of GPU memory prints its shape") {
  const auto gpu = make_executor();
  const example::buffer<float4> quads(gpu, {{1, 2, 3, 4}, {5, 6, 7, 8}});
  const example::buffer<__half2> pairs(gpu, {__floats2half2_rn(1, 2), __floats2half2_rn(3, 4)});
  CHECK(sum(gpu, mse{}, field(quads, &float4::z), field(pairs, &__half2::y)) == 1 + 9);

  std::ostringstream text;
  text << field(quads, &float4::x);
  CHECK(text.str() == "[shape (2) in GPU memory]");
}

}  // namespace
}  // namespace lossfold::test

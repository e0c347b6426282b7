//! What keeps a masked class, whose log-probability is minus infinity, out of a row loss.
#pragma once

#include <cuda/std/limits>
#include <cuda/std/type_traits>

#include <lossfold/detail/core/element.hpp>
#include <lossfold/math.hpp>

namespace lossfold::detail {

//! By its bits on the host, where fast math would take the comparison to be false.
template <class T>
LOSSFOLD_HD bool is_masked(const T& logarithm) {
  using V = value_t<T>;
#if defined(__CUDA_ARCH__)
  return value_of(logarithm) == -scalar::infinity<V>();
#else
  using bits = cuda::std::conditional_t<scalar::is_float<V>, cuda::std::uint32_t, cuda::std::uint64_t>;
  return same_bits<bits>(value_of(logarithm)) == ~bits{0} << (cuda::std::numeric_limits<V>::digits - 1);
#endif
}

//! `weight * logarithm`, but zero for a masked class of weight zero.
struct weighted_logarithm {
  template <class T>
  LOSSFOLD_HD T operator()(T weight, T logarithm) const {
    return weight * gradient(weight, logarithm)[0];
  }

  template <class T>
  LOSSFOLD_HD values<T, 2> gradient(T weight, T logarithm) const {
    return {lossfold::select(is_masked(logarithm), lossfold::select(weight == 0, 0, logarithm), logarithm),
            weight};
  }
};

}  // namespace lossfold::detail

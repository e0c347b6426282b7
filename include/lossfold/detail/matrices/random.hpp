//! Counter-based random numbers. Each depends only on a key and an index, so any thread can draw any of them.
#pragma once

#include <lossfold/math.hpp>

namespace lossfold::detail {

//! SplitMix64's mixing function: a bijection in which every bit of the result depends on every bit of `x`.
LOSSFOLD_HD stl::uint64_t scramble(stl::uint64_t x) {
  x += 0x9e3779b97f4a7c15U;
  x = (x ^ x >> 30U) * 0xbf58476d1ce4e5b9U;
  x = (x ^ x >> 27U) * 0x94d049bb133111ebU;
  return x ^ x >> 31U;
}

LOSSFOLD_HD stl::uint64_t random_bits(stl::uint64_t key, index_t index) {
  return scramble(key + scramble(static_cast<stl::uint64_t>(index)));
}

//! Strictly between 0 and 1.
LOSSFOLD_HD double uniform_draw(stl::uint64_t key, index_t index) {
  return (static_cast<double>(random_bits(key, index) >> 12U) + 0.5) * 0x1p-52;
}

//! 1 or -1.
LOSSFOLD_HD double sign_draw(stl::uint64_t key, index_t index) {
  return random_bits(key, index) >> 63U == 0 ? 1 : -1;
}

}  // namespace lossfold::detail

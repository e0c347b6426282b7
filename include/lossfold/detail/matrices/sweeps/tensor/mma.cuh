//! Products with float's precision on tensor cores. Each factor is split into a high and a low part, and
//! three products of parts are summed. This compiles for any GPU, but must not run before sm_80.
#pragma once

#include <lossfold/detail/matrices/sweeps/tensor/geometry.hpp>

namespace lossfold::detail {

//! A lane's part of one row or column of a fragment. Each number is `high + low`, which have 11 bits each.
struct alignas(16) split_items {
  uint2 high;
  uint2 low;
};
static_assert(sizeof(split_items) * quad_lanes == step_bytes);

//! A lane's part of the accumulator fragment: two rows by two adjacent columns.
struct mma_sums {
  float items[2][2];
};

//! Parts in fp16. The whole warp calls `multiply_add`, with two rows and one column from each lane. It rounds
//! toward zero, so a long chain of calls has a bias.
struct half_pairs {
  //! Also replaces `item` by the sum of its parts. Beyond the range of fp16 they are not finite.
  static LOSSFOLD_DEVICE void split(float& item, unsigned short& high, unsigned short& low) {
    high = narrow(item);
    low = narrow(item - widen(high));
    item = widen(high) + widen(low);
  }

  static LOSSFOLD_DEVICE void multiply_add([[maybe_unused]] mma_sums& sums, [[maybe_unused]] uint2 upper,
                                           [[maybe_unused]] uint2 lower, [[maybe_unused]] uint2 column) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    auto& s = sums.items;
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(s[0][0]), "+f"(s[0][1]), "+f"(s[1][0]), "+f"(s[1][1])
        : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(column.x), "r"(column.y));
#endif
  }

 private:
  static LOSSFOLD_DEVICE unsigned short narrow(float item) {
    unsigned short half = 0;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(item));
    return half;
  }

  static LOSSFOLD_DEVICE float widen(unsigned short half) {
    float item = 0;
    asm("cvt.f32.f16 %0, %1;" : "=f"(item) : "h"(half));
    return item;
  }
};

//! Parts in TF32, which has float's range, at half the throughput.
struct tf32_pairs {
  //! Tensor cores ignore the last 13 bits, so the high part needs no mask.
  static LOSSFOLD_DEVICE split_items split(float first, float second) {
    const auto rest = [](float item) {
      return __float_as_uint(item - __uint_as_float(__float_as_uint(item) & 0xFFFFE000U));
    };
    return {{__float_as_uint(first), __float_as_uint(second)}, {rest(first), rest(second)}};
  }

  static LOSSFOLD_DEVICE void multiply_add([[maybe_unused]] mma_sums& sums, [[maybe_unused]] uint2 upper,
                                           [[maybe_unused]] uint2 lower, [[maybe_unused]] uint2 column) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    auto& s = sums.items;
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(s[0][0]), "+f"(s[0][1]), "+f"(s[1][0]), "+f"(s[1][1])
        : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(column.x), "r"(column.y));
#endif
  }
};

//! Adds the two products of a high part and a low part. That of the low parts is below float's rounding.
template <class Pairs>
LOSSFOLD_DEVICE void add_small_products(mma_sums& sums, const split_items& upper, const split_items& lower,
                                        const split_items& column) {
  Pairs::multiply_add(sums, upper.low, lower.low, column.high);
  Pairs::multiply_add(sums, upper.high, lower.high, column.low);
}

}  // namespace lossfold::detail

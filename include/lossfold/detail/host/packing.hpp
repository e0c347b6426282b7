//! Stream compaction for a block on the CPU: packs the chosen elements together, and unpacks results to their
//! places. It permutes groups of eight elements by a lookup table, without branches.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include <lossfold/detail/host/simd.hpp>
#include <lossfold/detail/host/tuning.hpp>

namespace lossfold::detail {

inline constexpr int packing_group = 8;

//! The permutations for one subset of a group's elements.
struct packing_pattern {
  std::int32_t origins[packing_group];  //!< Where each packed element comes from.
  std::int32_t ranks[packing_group];    //!< Each element's place when packed, or -1.
};

struct packing_table {
  packing_pattern patterns[1 << packing_group] = {};
  std::uint8_t counts[1 << packing_group] = {};

  constexpr packing_table() {
    for (int bits = 0; bits < 1 << packing_group; ++bits) {
      for (int i = 0; i < packing_group; ++i) {
        const bool is_chosen = (bits >> i & 1) != 0;
        patterns[bits].ranks[i] = is_chosen ? counts[bits] : -1;
        if (is_chosen) patterns[bits].origins[counts[bits]++] = i;
      }
    }
  }
};

inline constexpr packing_table packing_patterns;

//! `to[i] = from[picks[i]]` for a group, which may be in place. With `Gaps`, a pick of -1 gives zero.
template <bool Gaps, class T>
LOSSFOLD_IN_LOOP inline void permute_group(T* to, const T* from, const std::int32_t* picks) {
#if defined(__GNUC__) && defined(__x86_64__) && !defined(__CUDACC__)
  if constexpr (sizeof(T) == 4 && std::is_arithmetic_v<T>) {
    using words = std::int32_t __attribute__((vector_size(4 * packing_group)));
    words group;
    words places;
    std::memcpy(&group, from, sizeof(words));
    std::memcpy(&places, picks, sizeof(words));
#if defined(__clang__)
    group = __builtin_shufflevector(group, places);
#else
    group = __builtin_shuffle(group, places);
#endif
    if constexpr (Gaps) group &= ~(places >> 31);
    std::memcpy(to, &group, sizeof(words));
    return;
  }
#endif
  T choices[1 + packing_group] = {};
  for (int i = 0; i < packing_group; ++i) choices[1 + i] = from[i];
  for (int i = 0; i < packing_group; ++i) to[i] = choices[1 + picks[i]];
}

template <class T>
LOSSFOLD_IN_LOOP inline void pack_group(T* packed, const T* items, const packing_pattern& pattern) {
  prefetch(reinterpret_cast<std::uintptr_t>(items) + sizeof(T) * host_block);  // Keeps memory busy.
  permute_group<false>(packed, items, pattern.origins);
}

//! Copies `size` items to `copy`, pads them with zeros to a whole group, and points `items` there.
template <class T>
LOSSFOLD_OUT_OF_LINE void pad_to_groups(T* copy, const T*& items, int size) {
  if (items != copy) std::copy_n(items, size, copy);
  std::fill(copy + size, copy + ceil_div(size, packing_group) * packing_group, T{});
  items = copy;
}

//! A subset of a block's elements, as one bit for each.
class block_subset {
 public:
  //! Chooses each `i` below `size` for which `is_chosen(i)` is true.
  template <class IsChosen>
  LOSSFOLD_IN_LOOP block_subset(int size, const IsChosen& is_chosen) : size_(size) {
    std::uint8_t flags[host_block] = {};
    int count = 0;
    for (int i = 0; i < size; ++i) {
      flags[i] = is_chosen(i);
      count += flags[i];
    }
    count_ = count;
    if (count == size) return;
    for (int group = 0; group * packing_group < size; ++group)
      bits_[group] = to_bits(flags + group * packing_group);
  }

  [[nodiscard]] int count() const { return count_; }
  [[nodiscard]] bool is_whole() const { return count_ == size_; }

  //! Calls `visit(first, packed_first, pattern)` for each group, with its first index before and after
  //! packing. The last group may reach past the block's size.
  template <class Visit>
  LOSSFOLD_IN_LOOP void for_each_group(const Visit& visit) const {
    const index_t groups = ceil_div(size_, packing_group);
    index_t packed_first = 0;
    for (index_t group = 0; group < groups; ++group) {
      const int bits = bits_[group];
      visit(group * packing_group, packed_first, packing_patterns.patterns[bits]);
      packed_first += packing_patterns.counts[bits];
    }
  }

 private:
  //! Packs eight flags, each 0 or 1, into one byte. The product gathers them in its top byte.
  LOSSFOLD_IN_LOOP static std::uint8_t to_bits(const std::uint8_t* flags) {
    constexpr std::uint8_t weights[] = {128, 64, 32, 16, 8, 4, 2, 1};
    std::uint64_t word = 0;
    std::uint64_t gatherer = 0;
    std::memcpy(&word, flags, sizeof(word));
    std::memcpy(&gatherer, weights, sizeof(gatherer));
    return static_cast<std::uint8_t>(word * gatherer >> 56U);
  }

  int size_;
  int count_ = 0;
  std::uint8_t bits_[host_block / packing_group] = {};
};

}  // namespace lossfold::detail

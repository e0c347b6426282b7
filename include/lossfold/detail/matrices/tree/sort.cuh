//! The stable sort with which a GPU builds the tree: CUB's radix sort.
#pragma once

#include <cstddef>
#include <cub/device/device_radix_sort.cuh>

#include <lossfold/detail/matrices/tree/tree.hpp>
#include <lossfold/device_executor.hpp>

namespace lossfold::detail {

template <class Backend>
LOSSFOLD_LOCAL void sort_by_key(const device_executor<Backend>& executor, const keyed_items& arrays) {
  auto context = open_context(executor);
  int bits = 1;
  while (index_t{1} << bits < arrays.count) ++bits;
  std::size_t bytes = 0;
  const auto sort = [&](void* scratch) {
    check(::cub::DeviceRadixSort::SortPairs(scratch, bytes, arrays.keys, arrays.sorted_keys, arrays.items,
                                            arrays.sorted_items, static_cast<int>(arrays.count), 0, bits,
                                            executor.stream()),
          "sorting the points");
  };
  sort(nullptr);
  sort(context.template allocate<char>(static_cast<index_t>(bytes)));
}

}  // namespace lossfold::detail

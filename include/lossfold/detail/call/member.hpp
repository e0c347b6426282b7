//! Makes the view of one member in an array of structs, for `lossfold::field`.
#pragma once

#include <memory>
#include <type_traits>

#include <lossfold/detail/plan/layout.hpp>

namespace lossfold::detail {

template <class View, class Member, class Struct>
auto view_of_member(const View& structs, Member Struct::* member) {
  using whole = typename View::element_type;
  using item = std::remove_extent_t<std::remove_reference_t<decltype(structs.data->*member)>>;
  static_assert(sizeof(whole) % sizeof(item) == 0,
                "lossfold: field needs a struct whose size is a multiple of its member's");
  const layout array = layout_of(structs, {"the array of structs"});
  check_layout(array);

  extent_list shape{};
  extent_list strides{};
  for (int axis = 0; axis < array.shape.rank(); ++axis) {
    shape.push_back(array.shape[axis]);
    strides.push_back(aligned_stride(array, axis, array.shape.rank()) *
                      index_t{sizeof(whole) / sizeof(item)});
  }
  if constexpr (std::is_array_v<Member>) {
    if (shape.size() == max_rank)
      reject("field would add an axis to shape ", array.shape, "; the most is ", max_rank);
    shape.push_back(std::extent_v<Member>);
    strides.push_back(1);
  }
  // This computes an address and reads nothing, so the structs may be in GPU memory.
  item* const first =
      structs.data == nullptr ? nullptr : reinterpret_cast<item*>(std::addressof(structs.data->*member));
  return view(first, shape, strides);
}

}  // namespace lossfold::detail

//! How a kernel learns of its arrays and numbers: as plain data, which host code fills without their types.
#pragma once

#include <lossfold/config.hpp>

namespace lossfold::detail {

//! What a pass does with one of its outputs.
enum class role : unsigned char {
  skip,        //!< Another pass writes it, or it is empty.
  store,       //!< One value for each element.
  per_output,  //!< Reduced over the pass's reduced axes.
  total,       //!< Reduced over everything.
};

//! One array or number of a pass.
struct port {
  // Shared, since each word of a kernel's parameters delays a small call.
  union {
    void* data;
    double number;
  };
  index_t whole;        //!< An integer, or the pitch of `planes`.
  float narrow_number;  //!< So that a float kernel neither converts nor touches a double.
  role part;
  bool uniform;          //!< Whether it stays in one place along the innermost loop.
  unsigned char format;  //!< Of an array of `late_element`s.
};

//! Base of element types that stand for whichever a port's `format` names. Each has a type `pointer`, which
//! is made from the port and overloads `put`, `load_block` and `store_block`. Only the host takes them.
struct late_element {};

//! A destination that spreads the items of `values` over arrays `pitch` elements apart.
template <class T>
struct planes {
  T* data;
  index_t pitch;
};

//! A port as the pointer, the `planes` or the number that it is.
template <class Typed>
LOSSFOLD_HD auto typed(const port& untyped) {
  if constexpr (stl::is_base_of_v<late_element, stl::remove_pointer_t<Typed>>) {
    return typename stl::remove_pointer_t<Typed>::pointer(untyped);
  } else if constexpr (stl::is_pointer_v<Typed>) {
    return static_cast<Typed>(untyped.data);
  } else if constexpr (stl::is_same_v<Typed, float>) {
    return untyped.narrow_number;
  } else if constexpr (stl::is_same_v<Typed, double>) {
    return untyped.number;
  } else if constexpr (stl::is_integral_v<Typed>) {
    return static_cast<Typed>(untyped.whole);
  } else {
    return Typed{static_cast<decltype(Typed::data)>(untyped.data), untyped.whole};
  }
}

}  // namespace lossfold::detail

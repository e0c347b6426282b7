//! A port is the type-erased form of one array or number of a pass. Host code fills the ports without knowing
//! the element types, and the kernel or host loop restores the types with `typed`.
#pragma once

#include <lossfold/config.hpp>

namespace lossfold::detail {

//! What a pass does with one of its outputs.
enum class role : unsigned char {
  skip,        //!< Another pass writes it, or it is empty.
  store,       //!< Not reduced: one value is stored for each element.
  per_output,  //!< Reduced over some of the axes, or over each segment.
  total,       //!< Reduced over all elements.
};

struct port {
  // A union, since each word of a kernel's parameters adds to the latency of a small call.
  union {
    void* data;
    double number;
  };
  index_t whole;        //!< The number if it is an integer, or the pitch of `planes`.
  float narrow_number;  //!< The number as a float, so that a float kernel need not convert it.
  role part;
  bool uniform;          //!< Whether its stride along the innermost loop is 0.
  unsigned char format;  //!< The run-time element type, for an array of `late_element`s.
};

//! Base of element types that stand for whichever type a port's `format` names at run time. Each has a member
//! type `pointer`, which is constructed from the port, and overloads `put`, `load_block` and `store_block`.
//! A GPU supports them only as the destinations of channels, through `put`.
struct late_element {};

//! A destination for `values`: item `i` goes to the array that starts at `data + i * pitch`.
template <class T>
struct planes {
  T* data;
  index_t pitch;
};

//! Returns the port as a `Typed`, which is a pointer, `planes` or a number.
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

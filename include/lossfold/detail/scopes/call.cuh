//! The front of a call in a scope. It rejects the misuse that types reveal, finds the length and each
//! thread's share, and runs the call as a row loss or on elements.
#pragma once

#include <lossfold/detail/device/groups.cuh>
#include <lossfold/detail/scopes/elements.cuh>
#include <lossfold/detail/scopes/row.cuh>

namespace lossfold::detail {

//! Stands for the width of a blocked arrangement, which is the length of the threads' arrays.
inline constexpr int blocked_width = 0;

//! How the elements lie in the threads' arrays (see `thread_share`), and if `HasCount`, how many there are.
template <int Width, bool HasCount>
struct arrangement {
  static constexpr int width = Width;
  static constexpr bool has_count = HasCount;
  index_t count;
};

//! Converts a call's argument to a number, a `thread_items`, a `flat_view`, or a request around one.
template <class T>
LOSSFOLD_DEVICE auto held_argument(T& x) {
  using plain = stl::remove_cv_t<T>;
  if constexpr (is_request<plain>) {
    return x;
  } else {
    static_assert(
        is_held_array<T> || is_one_number<T>,
        "lossfold: in a scope, an operand is a number, a thread's built-in array or lossfold::values, "
        "or memory as lossfold::view(pointer, size)");
    return held_input(x);
  }
}

//! The argument's entry in a `signature`. A call with no array has an element in each thread, so there the
//! numbers stand for arrays.
template <class Input, bool HasArrays, bool = is_one_number<Input>>
struct held_operand {
  using element = stl::conditional_t<HasArrays, plain_number<Input>, Input>;
  using type = operand_of<element>;
};
template <class Input, bool HasArrays>
struct held_operand<Input, HasArrays, false> {
  using element = stl::remove_const_t<typename Input::element_type>;
  using type = operand_of<element>;
};
template <class Input, bool HasArrays>
struct held_operand<gradient_scale<Input>, HasArrays, false> {
  static_assert(is_one_number<Input>, "lossfold: in a scope, grad_scale takes a number");
  using type = scale_of<plain_number<Input>>;
};
template <class Input, class Gradient, class Hessian, int Order, bool HasArrays>
struct held_operand<differentiated<Input, Gradient, Hessian, Order>, HasArrays, false> {
  static_assert(
      Order == 1 && are_held<Input, Gradient>,
      "lossfold: in a scope, ask for derivatives as with_grad(array, array) or with_grad(number, variable)");
  using type = operand_of<typename held_operand<Input, HasArrays>::element, typename Gradient::element_type>;
};

//! The array or variable that receives an argument's gradient, or else its input again.
template <class Argument>
LOSSFOLD_DEVICE const auto& gradient_or_input(const Argument& argument) {
  if constexpr (derivative_order<Argument> > 0) {
    return argument.gradient;
  } else {
    return input_of(argument);
  }
}

template <class Array>
LOSSFOLD_DEVICE void take_size([[maybe_unused]] const Array& array, [[maybe_unused]] index_t& length) {
  if constexpr (is_flat_view<Array>) length = array.size;
}

template <class Array>
LOSSFOLD_DEVICE bool has_size([[maybe_unused]] const Array& array, [[maybe_unused]] index_t length) {
  if constexpr (is_flat_view<Array>) {
    return array.size == length;
  } else {
    return true;
  }
}

//! Whether neighbouring threads have different arrays. One in shared memory has the same type as a thread's
//! own, and would count once for each thread. So each thread leaves a mark, and looks whether it lasts.
//! For an array in registers the compiler knows the answer. `__isLocal` would move the array to memory.
template <class Group, class Array>
LOSSFOLD_DEVICE bool is_unshared([[maybe_unused]] const Group& group, [[maybe_unused]] const Array& array) {
  if constexpr (is_thread_items<Array>) {
    using element = in_memory_t<typename Array::element_type>;
    if constexpr (!stl::is_const_v<element>) {
      element& first = *in_memory(array.data);
      const element saved = first;
      const bool is_odd = group.rank() % 2 != 0;
      using bits = values<unsigned char, sizeof(element)>;
      first = same_bits<element>(bits{{is_odd}});
      __syncwarp(group.members());
      const bool lasts = same_bits<bits>(first)[0] == int{is_odd};
      __syncwarp(group.members());
      first = saved;
      return lasts;
    }
  }
  return true;
}

//! The calling thread's `thread_share`. `arrays` are all of the call's inputs and gradients.
template <class Group, class Arrangement, class... Arrays>
LOSSFOLD_DEVICE auto find_share(const Group& group, const Arrangement& arranged, const Arrays&... arrays) {
  constexpr int own = greatest(indices<slots_of<Arrays>...>{});
  static_assert(((slots_of<Arrays> == 0 || slots_of<Arrays> == own) && ...),
                "lossfold: a thread's arrays in one call must all have the same length");
  constexpr bool has_views = (is_flat_view<Arrays> || ...);
  constexpr bool is_one_tile = own > 0 || !has_views;
  constexpr int slots = is_one_tile ? (own > 0 ? own : 1) : tuning::scope_memory_slots;
  constexpr int width = !is_one_tile ? 1 : (Arrangement::width == blocked_width ? slots : Arrangement::width);
  static_assert(slots % width == 0,
                "lossfold: the length of a thread's arrays must be a multiple of striped's width");
  using share =
      thread_share<Group::threads, slots, width, is_one_tile, !Arrangement::has_count && !has_views>;

  LOSSFOLD_REQUIRE((is_unshared(group, arrays) && ...),
                   "an array in a scope must be each thread's own; pass memory that threads share as "
                   "lossfold::view(pointer, size)");
  index_t length = share::tile_size;
  (take_size(arrays, length), ...);
  if constexpr (Arrangement::has_count) length = arranged.count;
  LOSSFOLD_REQUIRE((has_size(arrays, length) && ...),
                   "the views of a call in a scope must have one size, which is the count if there is one");
  const auto size = static_cast<stl::uint64_t>(length);
  if constexpr (is_one_tile) {
    LOSSFOLD_REQUIRE(size <= share::tile_size,
                     "the count or size is negative, or more than the scope's threads hold");
  } else {
    LOSSFOLD_REQUIRE(size <= 1U << 30U, "a view in a scope must have from 0 to 2^30 elements");
  }
  return share{group.rank(), static_cast<int>(length)};
}

//! A real answer is returned as the compute type `T`.
template <class T, class Answer>
LOSSFOLD_DEVICE auto as_returned(const Answer& answer) {
  return static_cast<
      stl::conditional_t<stl::is_floating_point_v<item_t<Answer>>, rebind_t<Answer, T>, Answer>>(answer);
}

template <class Group, class Arrangement, class Request, class F, int... Is, class... Arguments>
LOSSFOLD_DEVICE auto run_in_group(Group& group, const Arrangement& arranged,
                                  [[maybe_unused]] const Request& request, [[maybe_unused]] const F& f,
                                  const indexed_tuple<indices<Is...>, Arguments...>& arguments) {
  constexpr bool has_arrays = (is_held_array<input_t<Arguments>> || ...);
  constexpr bool of_row = is_row_loss<innermost_t<F>>;
  using call = signature<typename held_operand<Arguments, has_arrays || of_row>::type...>;
  [[maybe_unused]] const auto share =
      find_share(group, arranged, input_of(at<Is>(arguments))..., gradient_or_input(at<Is>(arguments))...);

  if constexpr (!is_sound<F, call>()) {
    return 0.0F;  // A static_assert has fired; this keeps it the only error.
  } else if constexpr (of_row) {
    static_assert(stl::is_same_v<Request, reducer::sum>,
                  "lossfold: a scope holds one row, so call sum; for the gradient of a mean over rows, pass "
                  "grad_scale");
    using row_call = row_signature<F, call>;
    return as_returned<typename row_call::compute_type>(
        run_scope_row<row_call>(group, share, f, arguments, typename row_call::number_variables{}));
  } else {
    using types = call_types<F, Request, call>;
    const scope_elements<Group, stl::remove_const_t<decltype(share)>, types, tuple<Arguments...>> elements{
        group, share, arguments};
    if constexpr (stl::is_same_v<typename types::reducer, scaled_sum>) {
      return as_returned<typename types::number>(elements.run(f, scaled_sum(share.length)));
    } else {
      return as_returned<typename types::number>(elements.run(f, resolve<typename types::value>(request)));
    }
  }
}

//! What `warp_scope` and `block_scope` name, and `blocked` and `striped` return.
template <class Group, class Arrangement = arrangement<blocked_width, false>>
class scope {
 public:
  using storage = typename Group::storage;
  static constexpr int threads = Group::threads;

  LOSSFOLD_DEVICE scope() {
    static_assert(!Group::is_block,
                  "lossfold: a block_scope needs storage; declare it __shared__, and pass it");
  }
  LOSSFOLD_DEVICE explicit scope(storage& shared) : storage_(&shared) {}
  LOSSFOLD_DEVICE scope(const scope<Group>& plain, Arrangement arranged)
      : storage_(plain.storage_), arranged_(arranged) {}

 private:
  template <class, class>
  friend class scope;

  //! Implements every call in a scope. `request` is a reducer or `as_mean`.
  template <class Request, class F, class... Operands>
  friend LOSSFOLD_DEVICE auto run_in_scope(const scope& where, const Request& request, const F& f,
                                           Operands&... operands) {
    Group group(where.storage_);
    const auto result =
        run_in_group(group, where.arranged_, request, f, tuple_of(held_argument(operands)...));
    group.finish();
    return result;
  }

  storage* storage_ = nullptr;
  Arrangement arranged_{};
};

}  // namespace lossfold::detail

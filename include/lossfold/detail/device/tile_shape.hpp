//! A thread's tile in each kernel, from the types that a pass moves.
#pragma once

#include <lossfold/detail/core/adapted.hpp>
#include <lossfold/detail/core/tuple.hpp>
#include <lossfold/detail/device/tuning.hpp>
#include <lossfold/detail/parameters/bound_functor.hpp>

namespace lossfold::detail {

//! The bytes of an array's element; 0 for a plain number.
template <class Source>
inline constexpr int element_bytes = 0;
template <class T>
inline constexpr int element_bytes<T*> = sizeof(T);

template <class Loss, class = void>
inline constexpr int column_operand_of = -1;
template <class Loss>
inline constexpr int column_operand_of<Loss, stl::void_t<decltype(Loss::column_operand)>> =
    Loss::column_operand;

template <class Pass>
constexpr int find_column_source() {
  constexpr int operand = column_operand_of<innermost_t<typename Pass::functor_type>>;
  if constexpr (operand >= 0 && operand < Pass::source_count &&
                stl::is_same_v<typename Pass::compute_type, float>) {
    return element_bytes<typename Pass::source_types::template item<operand>> != 0 ? operand : -1;
  } else {
    return -1;
  }
}

//! The array that a float pass's functor expects to have one number for each column, or -1.
template <class Pass>
inline constexpr int column_source = find_column_source<Pass>();

template <class Sources, class Destinations, int StateBytes, bool HasColumns, bool IsLong>
struct tile_shape_for;

//! The value's destination has no say, as it is usually reduced.
template <class... Sources, class Result, class... Derivatives, int StateBytes, bool HasColumns, bool IsLong>
struct tile_shape_for<type_list<Sources...>, type_list<Result, Derivatives...>, StateBytes, HasColumns,
                      IsLong> {
  static constexpr int widest() {
    int bytes = 2;
    ((bytes = element_bytes<Sources> > bytes ? element_bytes<Sources> : bytes), ...);
    ((bytes = element_bytes<Derivatives> > bytes ? element_bytes<Derivatives> : bytes), ...);
    return bytes;
  }
  static constexpr int arrays = (int{sizeof...(Derivatives)} + ... + int{element_bytes<Sources> != 0});
  //! The registers that one element of every array takes.
  static constexpr int words =
      ((0 + ... + ((element_bytes<Sources> + 3) / 4)) + ... + ((element_bytes<Derivatives> + 3) / 4));

  static constexpr tuning::tile flat = IsLong ? tuning::smallest_tile : tuning::flat_tile(widest(), arrays);
  static constexpr tuning::tile axis =
      IsLong ? tuning::smallest_tile : tuning::axis_tile(words, StateBytes, HasColumns);
  static constexpr int flat_steps = flat.steps;
  static constexpr int flat_slots = flat.slots;
  static constexpr int axis_steps = axis.steps;
  static constexpr int axis_slots = axis.slots;
  static constexpr int axis_min_blocks = tuning::axis_min_blocks(words, StateBytes);
};

template <class Pass>
using tile_shape = tile_shape_for<typename Pass::source_types, typename Pass::sink_type::destination_types,
                                  sizeof(typename Pass::sink_type::state), (column_source<Pass> >= 0),
                                  is_long_loss<innermost_t<typename Pass::functor_type>>>;

//! All that the planners know of a pass's types.
struct pass_traits {
  tuning::tile flat_tile;
  tuning::tile axis_tile;
  int state_bytes;
};

template <class Pass, class Shape = tile_shape<Pass>>
inline constexpr pass_traits traits_of{{Shape::flat_steps, Shape::flat_slots},
                                       {Shape::axis_steps, Shape::axis_slots},
                                       sizeof(typename Pass::sink_type::state)};

template <class Pass>
inline constexpr bool fits_short_axes =
    sizeof(typename Pass::sink_type::value_sink::narrow_state) <= tuning::most_short_axis_state_bytes;

}  // namespace lossfold::detail

//! A pass (core/pass.hpp) whose elements are the rows of a row loss.
//!
//! Its channels are the value and the derivatives by numbers. After its sources come more ports, for the
//! gradients by whole rows and then for those by short rows. An output whose role is `per_output` is scratch
//! of doubles, which a later pass reduces.
#pragma once

#include <lossfold/detail/core/pass.hpp>
#include <lossfold/detail/rows/formula.hpp>
#include <lossfold/detail/rows/nest.hpp>

namespace lossfold::detail {

//! The scratch of a `Value` has a plane for each result, and then one for the weight if `Reducer` needs it.
template <class Reducer, class Value>
struct value_planes {
  static constexpr bool is_sum = stl::is_base_of_v<reducer::sum, Reducer> || stl::is_same_v<Reducer, discard>;
  static constexpr bool has_weight = is_weighted<Value> && !is_sum;
  static constexpr int results = result_count<unweighted_t<Value>>;
  static constexpr int count = results + int{has_weight};
};

//! `Gradients` is a `type_list` with a pointer type for each gradient by whole rows, and `ShortGradients` for
//! each by short rows.
template <class Evaluator, class Sources, class Sink, class Gradients, class ShortGradients = type_list<>>
struct row_pass : pass<Evaluator, Sources, Sink> {
  using base = pass<Evaluator, Sources, Sink>;
  using gradient_types = Gradients;
  using short_gradient_types = ShortGradients;
  using T = typename Sink::compute_type;
  static constexpr int arity = Evaluator::operands::size;
  static constexpr int gradient_count = Gradients::size;
  static constexpr int port_count = base::array_count + gradient_count + ShortGradients::size;
  using offsets = values<index_t, port_count>;
  using element = row_element<T, arity>;
  using slopes = values<T, (gradient_count > 0 ? gradient_count : 1)>;

  static LOSSFOLD_HD constexpr int source_port(int source) { return Sink::channel_count + source; }
  static LOSSFOLD_HD constexpr int gradient_port(int gradient) { return base::array_count + gradient; }

  template <int I, operand_mask Wanted = ~0U>
  static constexpr bool is_row = I < arity && ((Evaluator::rows & Wanted) >> I & 1U) != 0;

  template <int I, operand_mask Wanted = ~0U>
  static constexpr bool is_short = I < arity && ((Evaluator::short_rows & Wanted) >> I & 1U) != 0;

  //! A tuple with this row's value of each source that is a number, and zero for each source that is a row.
  template <int... Is>
  LOSSFOLD_HD auto numbers(const offsets& row, indices<Is...> /*sources*/) const {
    return tuple_of(number<Is>(row)...);
  }

  //! Loads the element at `index` of each `Wanted` row operand. The other operands are zero.
  template <operand_mask Wanted, int... Is>
  LOSSFOLD_HD element read(const offsets& row, const row_strides* strides, index_t index,
                           indices<Is...> /*operands*/) const {
    return {{{read_one<Is, Wanted>(row[source_port(Is)] + index * strides[source_port(Is)].along)...}},
            {index, 0}};
  }

  //! Writes a row's channels to their outputs or scratch. The caller accumulates the totals.
  template <int Channel = 0>
  LOSSFOLD_HD void write(const offsets& row, const typename Sink::element& found) const {
    const Sink& sink = this->sink;
    if (sink.template stores<Channel>()) {
      put(sink.template destination<Channel>(), row[Channel], sink.template lone<Channel>(found));
    } else if (sink.ports[Channel].part == role::per_output) {
      const auto scratch = typed<planes<double>>(sink.ports[Channel]);
      if constexpr (Channel == 0) {
        const auto [value, factor] = as_scaled<T>(found.value);
        using layout = value_planes<typename Sink::reducer_type, decltype(found.value)>;
        const auto scaled = static_cast<rebind_t<decltype(value.value), double>>(value.value) * factor;
        if constexpr (item_count<decltype(value.value)> > 0) {
          put(scratch, row[0], scaled);
        } else {
          scratch.data[row[0]] = scaled;
        }
        if constexpr (layout::has_weight)
          scratch.data[row[0] + layout::results * scratch.pitch] = static_cast<double>(value.weight) * factor;
      } else {
        scratch.data[row[Channel]] = found.derivatives[Channel - 1];
      }
    }
    if constexpr (Channel + 1 < Sink::channel_count) write<Channel + 1>(row, found);
  }

 private:
  template <int I>
  LOSSFOLD_HD auto number([[maybe_unused]] const offsets& row) const {
    using item = typename base::template item<I>;
    if constexpr (is_row<I> || is_short<I>) {
      return item(0);
    } else if constexpr (stl::is_pointer_v<typename Sources::template item<I>>) {
      return convert<item>(this->template source<I>()[row[source_port(I)]]);
    } else {
      return this->template source<I>();
    }
  }

  template <int I, operand_mask Wanted>
  LOSSFOLD_HD T read_one([[maybe_unused]] index_t offset) const {
    if constexpr (is_row<I, Wanted>) {
      // Without this copy, a GPU would load a bfloat16 as two bytes.
      const auto stored = this->template source<I>()[offset];
      return convert<T>(stored);
    } else {
      return 0;
    }
  }
};

//! The functor of a pass that reduces scratch. It returns the stored `Results`, a number or `values`, with
//! their weight if there is a plane for it.
template <class Results>
struct from_scratch {
  template <class... Planes>
  LOSSFOLD_HD auto operator()(Planes... stored) const {
    return joined(values{stored...}, make_indices<result_count<Results>>{});
  }

 private:
  template <class T, int Planes, int... Is>
  static LOSSFOLD_HD auto joined(const values<T, Planes>& stored, indices<Is...> /*results*/) {
    if constexpr (Planes > sizeof...(Is)) {
      return weighted_value<Results, T>{Results{stored[Is]...}, stored[Planes - 1]};
    } else {
      return Results{stored[Is]...};
    }
  }
};

}  // namespace lossfold::detail

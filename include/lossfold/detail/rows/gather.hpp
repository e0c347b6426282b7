//! The access (context.hpp) of a call with short rows. It wraps an executor's access to the whole rows, whose
//! loops stay as they are, and reads short rows and gathered elements straight from their arrays.
//!
//! The replay of the whole row leaves out the short sweeps, so it is wrong at the gathered indices. Before it
//! overwrites anything, the functor is therefore replayed for each such element alone, with all its shares in
//! a fixed order. Those few gradients are held, and stored afterwards over the wrong ones. If an index
//! repeats, the same bits are stored again.
//!
//! A crew is the threads that share a row, as this file sees them. They call its members together:
//! - `reduce<Reducer>(term_at, count)`: the state of `count` terms, with the same bits in every thread.
//! - `first()`, `step()`: this thread's positions in a short row. Each block of the crew covers all of them,
//!   and a thread has at most `most_held`.
//! - `may_repeat(index_at, count)`: false only if no index at this thread's positions occurs twice.
//! - `writes(index)`: whether this block stores the gradients of that element of the whole row.
//! - `gradient_at<Gradient>(place)`: where the replay stores a gradient, given its `array_place`.
//! - `leads()`: true in one block. `synchronize()` and `synchronize_block()`: barriers for reads and writes.
//!
//! The wrapped replay must begin with a barrier if it overwrites its row, and its stores must be ordered by
//! `synchronize_block()`.
#pragma once

#include <lossfold/detail/core/accumulating.hpp>
#include <lossfold/detail/rows/pass.hpp>
#include <lossfold/detail/rows/reducers.hpp>

namespace lossfold::detail {

//! Element `i` of a row is at `offset + i * stride` of `data`.
template <class Pointer>
struct array_place {
  Pointer data;
  index_t offset;
  index_t stride;
};

template <class Pass>
struct gather_place {
  const Pass& pass;
  const row_nest& nest;
  const row_strides* strides;
  const typename Pass::offsets& offsets;
  index_t task;
  bool is_first;          //!< Whether this is the first row of its task.
  bool overwrites_short;  //!< Must be true if a gradient is written in place over a short row.
};

template <class Pass, class Row, class Crew, class = make_indices<Pass::arity>,
          class = typename Pass::evaluator::index_operands, class = typename Pass::evaluator::row_variables,
          class = typename Pass::evaluator::short_variables>
class gathering_row;

//! `Indices` are the operands that may be indices. `Wholes` and `Shorts` are those with gradients.
template <class Pass, class Row, class Crew, int... Is, int... Indices, int... Wholes, int... Shorts>
class gathering_row<Pass, Row, Crew, indices<Is...>, indices<Indices...>, indices<Wholes...>,
                    indices<Shorts...>> {
  using T = typename Pass::compute_type;

 public:
  //! Looks for repeats at once, since a GPU is now waiting for the whole row.
  LOSSFOLD_HD gathering_row(const gather_place<Pass>& place, Row& row, const Crew& crew,
                            [[maybe_unused]] bool kept)
      : place_(place), row_(&row), crew_(crew) {
    if constexpr (Pass::gradient_count > 0) {
      if (kept) (find_repeats<Indices>(), ...);
    }
  }

  [[nodiscard]] LOSSFOLD_HD index_t size() const { return place_.nest.length; }
  [[nodiscard]] LOSSFOLD_HD int short_size() const { return place_.nest.short_length; }
  [[nodiscard]] LOSSFOLD_HD T validity() const { return is_valid_ ? 1 : scalar::nan<T>(); }

  LOSSFOLD_CALLS_EITHER_SIDE
  template <operand_mask Operands>
  [[nodiscard]] LOSSFOLD_HD typename Pass::element at(index_t index) const {
    return row_->template at<Operands>(index);
  }

  //! The element at a valid position of a short formula. If any index is out of range, no whole row is read.
  template <class Formula>
  [[nodiscard]] LOSSFOLD_HD short_element<T, Pass::arity> short_at(int position) const {
    short_element<T, Pass::arity> element{};
    if constexpr (Formula::gathered_by != 0) {
      const index_t index = index_at<operand_in(Formula::gathered_by)>(position);
      if (is_valid_) element = {at<Formula::operands>(index), index};
    }
    return with_short_items<Formula::operands>(element, position);
  }

  //! Checks the indices. A negative one is valid if it `wraps`, and may then repeat a positive one.
  template <int I>
  LOSSFOLD_HD void gather_by(bool wraps) {
    constexpr int outside = 2 * most_short_length;  // More than the count of negative indices can be.
    using counter = row_reducer<type_list<sum_reduction<no_softmax, no_softmax, no_softmax, false, 0>>>;
    const T count = reduce_short<counter>([&](int position) {
      const index_t index = stored_index<I>(position);
      const bool is_inside = index >= (wraps ? -size() : 0) && index < size();
      return values<T, 1>{{static_cast<T>(is_inside ? int{index < 0} : outside)}};
    })[0];
    is_used_[I] = true;
    is_valid_ = is_valid_ && count < outside;
    may_repeat_[I] = may_repeat_[I] || count > 0;
  }

  LOSSFOLD_CALLS_EITHER_SIDE
  template <class Reducer, class Formula, class Term>
  LOSSFOLD_HD auto reduce([[maybe_unused]] const Formula& formula, const Term& term) {
    if constexpr (is_short_formula<Formula>) {
      return reduce_short<Reducer>([&](int position) { return term(short_at<Formula>(position)); });
    } else {
      return row_->template reduce<Reducer>(formula, term);
    }
  }

  LOSSFOLD_CALLS_EITHER_SIDE
  template <class Run>
  LOSSFOLD_HD void replay(const Run& run) {
    if constexpr (Pass::gradient_count == 0) {
      write_short_gradients(start(), run);
    } else {
      // Sums over rows are read and written by other threads than in the whole row's replay.
      const bool sums = ((port_of<Wholes>().part == role::per_output) || ...);
      if (sums) crew_.synchronize_block();
      held_gradients held[sizeof...(Indices) * Crew::most_held + 1];
      int count = 0;
      (hold_gradients<Indices>(run, held, count), ...);
      write_short_gradients(start(), run);
      if (sums || (accumulates<gradient_of<Wholes>> || ...)) crew_.synchronize_block();

      row_->replay([&](Row& whole) { replay_part(whole, run); });

      crew_.synchronize_block();
      LOSSFOLD_NO_UNROLL
      for (int i = 0; i < count; ++i) (store_held<Wholes>(held[i]), ...);
      if (sums) crew_.synchronize_block();
    }
  }

  LOSSFOLD_CALLS_EITHER_SIDE
  template <class = void>
  [[nodiscard]] LOSSFOLD_HD bool covers(index_t index) const {
    return part_ != part::whole || row_->covers(index);
  }

  template <class Formula, class Slopes>
  LOSSFOLD_HD void add(const Formula& formula, const Slopes& slopes_at) {
    if constexpr (!is_short_formula<Formula>) {
      if (part_ == part::gathered) slopes_ = slopes_ + slopes_at(element_);
      if (part_ != part::whole) return;
      add_to_whole(formula, [&](const auto& element) {
        [[maybe_unused]] const slopes all = slopes_at(element);
        return typename Pass::slopes{{all[direction<Wholes>]...}};
      });
    } else {
      if (part_ == part::position) slopes_ = slopes_ + slopes_at(short_at<Formula>(position_));
      if constexpr (Formula::gathered_by != 0) {
        if (part_ == part::gathered) add_gathered<Formula>(slopes_at);
      }
    }
  }

  LOSSFOLD_CALLS_EITHER_SIDE
  template <class = void>
  LOSSFOLD_HD void clear_gradients() {
    write_short_gradients(T(0), [](gathering_row& /*part*/) {});
    row_->clear_gradients();
  }

 private:
  //! What one run of the functor adds to: a part of the wrapped access, one element of the whole rows, or one
  //! position of the short rows.
  enum class part : unsigned char { whole, gathered, position };

  static constexpr int variables = sizeof...(Wholes) + sizeof...(Shorts);
  using slopes = values<T, (variables > 0 ? variables : 1)>;

  //! Where the derivative by operand `I` is among `slopes`, and its number among the gradients of its length.
  template <int I>
  static constexpr int direction = count_below(I, indices<Wholes..., Shorts...>{});
  template <int I>
  static constexpr int gradient =
      Pass::template is_row<I> ? count_below(I, indices<Wholes...>{}) : count_below(I, indices<Shorts...>{});
  template <int I>
  static constexpr int gradient_port =
      Pass::gradient_port(gradient<I> + (Pass::template is_row<I> ? 0 : Pass::gradient_count));
  template <int I>
  using gradient_of =
      typename stl::conditional_t<Pass::template is_row<I>, typename Pass::gradient_types,
                                  typename Pass::short_gradient_types>::template item<gradient<I>>;

  //! What is to be in memory at one gathered index. Doubles, since a sum over rows is one.
  struct held_gradients {
    index_t index;
    double items[Pass::gradient_count + int{Pass::gradient_count == 0}];
  };

  static LOSSFOLD_HD constexpr int operand_in(operand_mask one) { return ((one == 1U << Is ? Is : 0) + ...); }

  template <int I>
  [[nodiscard]] LOSSFOLD_HD const port& port_of() const {
    return place_.pass.sink.ports[gradient_port<I>];
  }

  [[nodiscard]] LOSSFOLD_HD index_t offset_of(int array, index_t index) const {
    return place_.offsets[array] + index * place_.strides[array].along;
  }

  //! What every gradient starts from.
  [[nodiscard]] LOSSFOLD_HD T start() const { return is_valid_ ? -T(0) : scalar::nan<T>(); }

  template <int I>
  [[nodiscard]] LOSSFOLD_HD auto short_item(int position) const {
    return place_.pass.template source<I>()[offset_of(Pass::source_port(I), position)];
  }

  template <int I>
  [[nodiscard]] LOSSFOLD_HD index_t stored_index(int position) const {
    return static_cast<index_t>(short_item<I>(position));
  }

  template <int I>
  [[nodiscard]] LOSSFOLD_HD index_t index_at(int position) const {
    const index_t index = stored_index<I>(position);
    return index < 0 ? index + size() : index;
  }

  template <operand_mask Operands, class Element>
  [[nodiscard]] LOSSFOLD_HD Element with_short_items(Element element, int position) const {
    (load_short<Is, Operands>(element.items[Is], position), ...);
    element.position = {0, position};
    return element;
  }

  template <int I, operand_mask Operands>
  LOSSFOLD_HD void load_short([[maybe_unused]] T& item, [[maybe_unused]] int position) const {
    if constexpr (Pass::template is_short<I, Operands>) item = convert<T>(short_item<I>(position));
  }

  LOSSFOLD_CALLS_EITHER_SIDE
  template <class Reducer, class TermAt>
  LOSSFOLD_HD auto reduce_short(const TermAt& term_at) {
    return crew_.template reduce<Reducer>(term_at, short_size());
  }

  LOSSFOLD_CALLS_EITHER_SIDE
  template <int I>
  LOSSFOLD_HD void find_repeats() {
    may_repeat_[I] = crew_.may_repeat([&](int position) { return stored_index<I>(position); }, short_size());
  }

  LOSSFOLD_CALLS_EITHER_SIDE
  template <class Formula, class Slopes>
  LOSSFOLD_HD void add_to_whole([[maybe_unused]] const Formula& formula,
                                [[maybe_unused]] const Slopes& slopes_at) {
    if constexpr (Pass::gradient_count > 0) row_->add(formula, slopes_at);
  }

  template <class Run>
  LOSSFOLD_HD void replay_part(Row& whole, const Run& run) const {
    gathering_row one = *this;
    one.row_ = &whole;
    one.part_ = part::whole;
    one.add_to_whole(leaf_formula{}, [first = start()](const auto& /*element*/) {
      return typename Pass::slopes{{repeat<T, Wholes>(first)...}};
    });
    run(one);
  }

  //! A copy of this access, whose replay adds to `slopes_`.
  [[nodiscard]] LOSSFOLD_HD gathering_row alone(part kind, int position, T first) const {
    gathering_row one = *this;
    one.part_ = kind;
    one.position_ = position;
    LOSSFOLD_UNROLL
    for (T& slope : one.slopes_.items) slope = first;
    return one;
  }

  //! Adds the shares of all the positions that gather the current element, in ascending order.
  template <class Formula, class Slopes>
  LOSSFOLD_HD void add_gathered(const Slopes& slopes_at) {
    constexpr int by = operand_in(Formula::gathered_by);
    const index_t index = element_.position.first;
    const bool is_alone = by == found_in_ && !may_repeat_[by];
    LOSSFOLD_NO_UNROLL
    for (int i = is_alone ? position_ : 0; i < (is_alone ? position_ + 1 : short_size()); ++i) {
      if (!is_alone && index_at<by>(i) != index) continue;
      slopes_ = slopes_ + slopes_at(with_short_items<Formula::operands>(
                              short_element<T, Pass::arity>{element_, index}, i));
    }
  }

  template <int I>
  [[nodiscard]] LOSSFOLD_HD bool occurs_before(index_t index, int position) const {
    LOSSFOLD_NO_UNROLL
    for (int i = 0; i < position; ++i) {
      if (index_at<I>(i) == index) return true;
    }
    return false;
  }

  LOSSFOLD_CALLS_EITHER_SIDE
  template <int I, class Run>
  LOSSFOLD_HD void hold_gradients(const Run& run, held_gradients* held, int& count) const {
    if (!is_used_[I] || !is_valid_) return;
    LOSSFOLD_NO_UNROLL
    for (int position = crew_.first(); position < short_size(); position += crew_.step()) {
      const index_t index = index_at<I>(position);
      if (!crew_.writes(index) || (may_repeat_[I] && occurs_before<I>(index, position))) continue;
      gathering_row one = alone(part::gathered, position, -T(0));
      one.found_in_ = I;
      one.element_ = {at<Pass::evaluator::rows>(index).items, {index, 0}};
      run(one);
      held[count++] = {index, {to_hold<Wholes>(index, one.slopes_[direction<Wholes>])...}};
    }
  }

  template <int I>
  [[nodiscard]] LOSSFOLD_HD double& task_sum(index_t index) const {
    return typed<double*>(port_of<I>())[place_.task * size() + index];
  }

  template <int I>
  [[nodiscard]] LOSSFOLD_HD double to_hold(index_t index, T slope) const {
    if (port_of<I>().part == role::per_output && !place_.is_first) return task_sum<I>(index) + slope;
    if constexpr (accumulates<gradient_of<I>>) {
      if (port_of<I>().part == role::store)
        return added_to(in_memory(typed<gradient_of<I>>(port_of<I>()))[offset_of(gradient_port<I>, index)],
                        slope);
    }
    return slope;
  }

  LOSSFOLD_CALLS_EITHER_SIDE
  template <int I>
  LOSSFOLD_HD void store_held(const held_gradients& held) const {
    const double item = held.items[gradient<I>];
    if (port_of<I>().part == role::per_output) task_sum<I>(held.index) = item;
    if (port_of<I>().part != role::store) return;
    const auto data = typed<gradient_of<I>>(port_of<I>());
    const auto to = crew_.template gradient_at<gradient<I>>(array_place<stl::remove_const_t<decltype(data)>>{
        data, place_.offsets[gradient_port<I>], place_.strides[gradient_port<I>].along});
    if constexpr (accumulates<gradient_of<I>>) {
      put(in_memory(to.data), to.offset + held.index * to.stride, item);
    } else {
      put(to.data, to.offset + held.index * to.stride, item);
    }
  }

  LOSSFOLD_CALLS_EITHER_SIDE
  template <class Run>
  LOSSFOLD_HD void write_short_gradients([[maybe_unused]] T first, [[maybe_unused]] const Run& run) const {
    if constexpr (sizeof...(Shorts) > 0) {
      if (place_.overwrites_short) crew_.synchronize();
      if (!crew_.leads()) return;
      LOSSFOLD_NO_UNROLL
      for (int position = crew_.first(); position < short_size(); position += crew_.step()) {
        gathering_row one = alone(part::position, position, first);
        run(one);
        (store_short<Shorts>(position, one.slopes_[direction<Shorts>]), ...);
      }
    }
  }

  //! A gradient that is reduced goes to scratch with a double for each element.
  template <int I>
  LOSSFOLD_HD void store_short(int position, T slope) const {
    const index_t offset = offset_of(gradient_port<I>, position);
    if (port_of<I>().part == role::store) put(typed<gradient_of<I>>(port_of<I>()), offset, slope);
    if (port_of<I>().part == role::per_output) typed<double*>(port_of<I>())[offset] = slope;
  }

  gather_place<Pass> place_;
  Row* row_;
  Crew crew_;
  bool is_valid_ = true;
  bool is_used_[Pass::arity] = {};
  bool may_repeat_[Pass::arity] = {};

  // The state of a replay. A gathered element is the one that operand `found_in_` names at `position_`.
  part part_ = part::whole;
  int position_ = 0;
  int found_in_ = 0;
  typename Pass::element element_{};
  slopes slopes_{};
};

}  // namespace lossfold::detail

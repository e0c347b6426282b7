//! Runs a pass over rows on the CPU. A sweep cuts a row into blocks, and runs a few plain loops over each,
//! which the compiler vectorizes. Threads take whole rows, or chunks of rows that are few and long.
#pragma once

#include <algorithm>
#include <vector>

#include <lossfold/detail/host/block.hpp>
#include <lossfold/detail/host/context.hpp>
#include <lossfold/detail/host/parallel.hpp>
#include <lossfold/detail/rows/host_gather.hpp>
#include <lossfold/detail/rows/pass.hpp>
#include <lossfold/detail/rows/pass_data.hpp>
#include <lossfold/detail/rows/reducers.hpp>

LOSSFOLD_BEGIN_FUNCTOR_LOOPS
namespace lossfold::detail {

inline constexpr int row_block = 1024;

//! States are combined within each chunk and then across chunks, so the order does not depend on the threads.
inline constexpr index_t host_row_chunk = 64 * index_t{row_block};

template <class T>
using row_block_of = struct_of_arrays<T, row_block>;

//! The state of the terms `term_at(0)` to `term_at(size - 1)`, of which the first is at index `first`.
template <class Reducer, class TermAt>
LOSSFOLD_IN_LOOP inline auto reduce_terms(const TermAt& term_at, index_t first, int size) {
  using term = decltype(term_at(0));
  using T = item_t<term>;
  using state = typename Reducer::template state<T>;
  if (size <= 0) return Reducer::template identity<T>();
  row_block_of<state> states;
  const auto lowest = Reducer::anchors_of(Reducer::template identity<T>());
  if constexpr (Reducer::anchor_count > 0) {
    using anchors = typename Reducer::template anchors<T>;
    row_block_of<term> terms;
    row_block_of<anchors> bounds;
    LOSSFOLD_FUNCTOR_LOOP
    for (int i = 0; i < size; ++i) {
      term found = term_at(i);
      terms.set(i, found);
      bounds.set(i, Reducer::higher(lowest, Reducer::logits_of(found)));
    }
    fold_in_place([](const anchors& a, const anchors& b) { return Reducer::higher(a, b); }, bounds, size, 1);
    const anchors highest = bounds[0];
    LOSSFOLD_FUNCTOR_LOOP
    for (int i = 0; i < size; ++i) states.set(i, Reducer::lift(terms[i], highest, i));
  } else {
    LOSSFOLD_FUNCTOR_LOOP
    for (int i = 0; i < size; ++i) states.set(i, Reducer::lift(term_at(i), lowest, i));
  }
  fold_in_place(row_merge<Reducer>{}, states, size, 1);
  return Reducer::place(states[0], first);
}

//! The host's access to a row (context.hpp). Each part of a replay is one block.
template <class Pass, class = make_indices<Pass::arity>, class = make_indices<Pass::gradient_count>>
class host_row;

template <class Pass, int... Is, int... Gradients>
class host_row<Pass, indices<Is...>, indices<Gradients...>> {
 public:
  struct place {
    const Pass& pass;
    const row_pass_data& data;
    index_t task;
    index_t row;
    typename Pass::offsets offsets;
    int thread_limit;  //!< For the chunks of this row.
  };

  explicit host_row(const place& where) : where_(where) {}  // NOLINT(*-member-init): the buffers are scratch

  [[nodiscard]] index_t size() const { return where_.data.nest.length; }

  template <operand_mask Operands>
  [[nodiscard]] typename Pass::element at(index_t index) const {
    return where_.pass.template read<Operands>(where_.offsets, where_.data.strides.data(), index,
                                               indices<Is...>{});
  }

  template <class Reducer, class Formula, class Term>
  auto reduce(const Formula& /*formula*/, const Term& term) {
    using state = typename Reducer::template state<T>;
    using wide = rebind_t<state, double>;
    const wide nothing = static_cast<wide>(Reducer::template identity<T>());
    wide total = nothing;
    std::vector<wide> chunks(size() > host_row_chunk ? ceil_div(size(), host_row_chunk) : 0, nothing);
    for_each_block([&](host_row& part, index_t first) {
      wide found;
      run_vectorized([&]() LOSSFOLD_IN_LOOP {
        part.hold<Formula::operands>(first);
        const auto element_at = part.elements<Formula::operands>();
        found = static_cast<wide>(reduce_terms<Reducer>(
            [&](int i) LOSSFOLD_IN_LOOP { LOSSFOLD_INLINE_CALLS return term(element_at(i)); }, first,
            part.size_));
      });
      wide& sum = chunks.empty() ? total : chunks[first / host_row_chunk];
      sum = first % host_row_chunk == 0 ? found : Reducer::combine(sum, found);
    });
    for (const wide& chunk : chunks) total = Reducer::combine(total, chunk);
    return static_cast<state>(total);
  }

  template <class Run>
  void replay(const Run& run) {
    for_each_block([&](host_row& part, index_t first) {
      part.hold<0>(first);
      (std::fill_n(part.gradients_.parts[Gradients].items, part.size_, T(0)), ...);
      run(part);
      run_vectorized([&]() LOSSFOLD_IN_LOOP { (part.store<Gradients>(), ...); });
    });
  }

  void clear_gradients() {
    if constexpr (Pass::gradient_count > 0) replay([](const host_row& /*part*/) {});
  }

  [[nodiscard]] bool covers(index_t index) const { return row_position{first_, 0}.covers(index, size_); }

  template <class Formula, class Slopes>
  void add(const Formula& /*formula*/, const Slopes& slopes) {
    run_vectorized([&]() LOSSFOLD_IN_LOOP {
      hold<Formula::operands>(first_);
      const auto element_at = elements<Formula::operands>();
      const int size = size_;
      LOSSFOLD_FUNCTOR_LOOP
      for (int i = 0; i < size; ++i)
        LOSSFOLD_INLINE_CALLS gradients_.set(i, gradients_[i] + slopes(element_at(i)));
    });
  }

 private:
  using T = typename Pass::compute_type;

  template <class Visit>
  void for_each_block(const Visit& visit) {
    const auto run_chunk = [&](host_row& part, index_t begin) {
      for (index_t first = begin; first < std::min(begin + host_row_chunk, size()); first += row_block)
        visit(part, first);
    };
    if (size() <= host_row_chunk) return run_chunk(*this, 0);
    parallel_for(where_.thread_limit, ceil_div(size(), host_row_chunk), size(), [&](index_t chunk) {
      host_row part(where_);
      run_chunk(part, chunk * host_row_chunk);
    });
  }

  //! Makes the block at `first` current, and loads the `Operands` that are not loaded yet. So a row of one
  //! block is converted only once, however many sweeps read it.
  template <operand_mask Operands>
  LOSSFOLD_IN_LOOP void hold(index_t first) {
    if (first != first_) held_ = 0;
    first_ = first;
    size_ = static_cast<int>(std::min<index_t>(size() - first, row_block));
    (load<Is, Operands>(), ...);
    held_ |= Operands;
  }

  template <int I, operand_mask Operands>
  LOSSFOLD_IN_LOOP void load() {
    if constexpr (Pass::template is_row<I, Operands>) {
      if ((held_ >> I & 1U) != 0) return;
      const index_t stride = where_.data.strides[Pass::source_port(I)].along;
      inputs_[I] =
          load_block(where_.pass.template source<I>(), where_.offsets[Pass::source_port(I)] + first_ * stride,
                     stride, size_, copies_[I]);
    }
  }

  template <operand_mask Operands>
  [[nodiscard]] auto elements() const {
    return [inputs = inputs_, first = first_](int i) LOSSFOLD_IN_LOOP {
      return typename Pass::element{{{(Pass::template is_row<Is, Operands> ? inputs[Is][i] : T(0))...}},
                                    {first, i}};
    };
  }

  template <int Gradient>
  LOSSFOLD_IN_LOOP void store() const {
    constexpr int array = Pass::gradient_port(Gradient);
    const port& target = where_.data.ports[array];
    const T* const slopes = gradients_.parts[Gradient].items;
    const int count = size_;
    if (target.part == role::store) {
      const index_t stride = where_.data.strides[array].along;
      store_block(typed<typename Pass::gradient_types::template item<Gradient>>(target),
                  where_.offsets[array] + first_ * stride, stride, count,
                  [slopes](int i) LOSSFOLD_IN_LOOP { return slopes[i]; });
    } else if (target.part == role::per_output) {
      double* const sums = typed<double*>(target) + where_.task * size() + first_;
      if (where_.row == where_.task) std::fill_n(sums, count, 0.0);
      for (int i = 0; i < count; ++i) sums[i] += slopes[i];
    }
  }

  place where_;
  index_t first_ = 0;
  int size_ = 0;
  operand_mask held_ = 0;
  values<const T*, Pass::arity> inputs_{};
  T copies_[Pass::arity][row_block];
  row_block_of<typename Pass::slopes> gradients_;
};

template <class Pass>
typename Pass::sink_type::element run_row(const typename host_row<Pass>::place& where) {
  using evaluator = typename Pass::evaluator;
  const Pass& pass = where.pass;
  host_row<Pass> row(where);
  const auto numbers = pass.numbers(where.offsets, typename Pass::source_indices{});
  typename Pass::sink_type::element found{};
  const bool kept = evaluator::keeps(pass.f, numbers);
  auto&& access = with_short_rows<Pass>(where, row, kept);
  if (kept) {
    found = evaluator::evaluate(pass.f, pass.sink.reducer, numbers, access);
  } else {
    access.clear_gradients();
  }
  pass.write(where.offsets, found);
  return found;
}

template <class Pass>
void run_rows_on_host(const row_pass_data& data, int thread_limit) {
  using state = typename Pass::sink_type::state;
  const Pass pass{{*static_cast<const typename Pass::functor_type*>(data.functor),
                   {*static_cast<const typename Pass::reducer_type*>(data.reducer), data.ports.data()}}};
  const row_nest& nest = data.nest;
  const index_t work = nest.rows * (Pass::evaluator::reads_rows ? std::max<index_t>(nest.length, 1) : 1);
  const index_t shares = std::min(wanted_tasks(work), nest.tasks);
  const bool shares_chunks = nest.length / host_row_chunk > shares;

  std::vector<state> totals(shares, pass.sink.identity());
  parallel_for(shares_chunks ? 1 : thread_limit, shares, work, [&](index_t share) {
    state total = pass.sink.identity();
    for (index_t task = share_begin(nest.tasks, shares, share);
         task < share_begin(nest.tasks, shares, share + 1); ++task) {
      for (index_t row = task; row < nest.rows; row += nest.tasks) {
        const auto offsets = nest.offsets_at<Pass::port_count>(row, data.strides.data());
        const auto found = run_row<Pass>({pass, data, task, row, offsets, shares_chunks ? thread_limit : 1});
        total = pass.sink(total, pass.sink.widen(pass.sink.lift(found)));
      }
    }
    totals[share] = total;
  });
  finish_task_totals(pass.sink, totals);
}

template <class Pass>
const host_pass_code<row_pass_data>* code_for(const host_context& /*context*/, row_pass_tag<Pass> /*pass*/) {
  static constexpr host_pass_code<row_pass_data> code{
      [](host_context& context, const host_pass_code<row_pass_data>& /*code*/, const row_pass_data& data) {
        run_on_host_only([&] { run_rows_on_host<Pass>(data, context.thread_limit()); });
      }};
  return &code;
}

}  // namespace lossfold::detail
LOSSFOLD_END_FUNCTOR_LOOPS

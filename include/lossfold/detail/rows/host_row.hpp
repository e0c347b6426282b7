//! The CPU's access (context.hpp) to a row. It cuts the row into blocks, each of which is one part of a
//! replay.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include <lossfold/detail/host/parallel.hpp>
#include <lossfold/detail/rows/host_block.hpp>
#include <lossfold/detail/rows/pass.hpp>
#include <lossfold/detail/rows/pass_data.hpp>

LOSSFOLD_BEGIN_FUNCTOR_LOOPS
namespace lossfold::detail {

//! States are combined within each chunk and then across chunks, so the order does not depend on the threads.
inline constexpr index_t host_row_chunk = 64 * index_t{row_block};

//! One thread's scratch. Rows that are swept together each have a part of `copies`.
template <class Pass>
struct row_buffers {  // NOLINT(*-member-init)
  row_block_of<typename Pass::compute_type> copies[Pass::arity];
  row_block_of<typename Pass::slopes> gradients{};  //!< All zero between replays.
};

//! A sweep of a row's current block. Its `term` is a function of an element, and its `state` gets the result.
template <class Row>
struct block_sweep {
  using taker = void (*)(const block_sweep* sweeps, int count);

  Row* row;
  const void* term;
  void* state;
};

template <class Pass>
class row_worker;

template <class Pass, class = make_indices<Pass::arity>, class = make_indices<Pass::gradient_count>>
class host_row;

template <class Pass, int... Is, int... Gradients>
class host_row<Pass, indices<Is...>, indices<Gradients...>> {
  using T = typename Pass::compute_type;
  using sweep = block_sweep<host_row>;
  template <class Reducer>
  using state = typename Reducer::template state<T>;

 public:
  struct place {
    const Pass& pass;
    const row_pass_data& data;
    index_t task;
    index_t row;
    typename Pass::offsets offsets;
    int thread_limit;  //!< For the chunks of this row.
  };

  //! The row's copies start at `slot` in the buffers. If there is a `worker`, it takes the row's first sweep.
  host_row(const place& where, row_buffers<Pass>& buffers, int slot = 0, row_worker<Pass>* worker = nullptr)
      : where_(where), buffers_(buffers), worker_(worker), slot_(slot), size_(size_from(0)) {}

  [[nodiscard]] index_t size() const { return where_.data.nest.length; }

  template <operand_mask Operands>
  [[nodiscard]] typename Pass::element at(index_t index) const {
    return where_.pass.template read<Operands>(where_.offsets, where_.data.strides.data(), index,
                                               indices<Is...>{});
  }

  template <class Reducer, class Formula, class Term>
  state<Reducer> reduce(const Formula& /*formula*/, const Term& term) {
    constexpr typename sweep::taker take = take_sweeps<Reducer, Formula::operands, Term>;
    state<Reducer> found;
    const sweep own{this, &term, &found};
    if (size() == 0 || size() > row_block) {
      combine_blocks<Reducer>(take, &term, found);
    } else if (worker_ != nullptr) {
      std::exchange(worker_, nullptr)->take_with_later_rows(take, own);
    } else {
      take(&own, 1);
    }
    return found;
  }

  template <class Run>
  void replay(const Run& run) {
    for_each_block([&](host_row& part) {
      run(part);
      part.store_gradients();
    });
  }

  void clear_gradients() {
    if constexpr (Pass::gradient_count > 0) replay([](const host_row& /*part*/) {});
  }

  [[nodiscard]] bool covers(index_t index) const { return row_position{first_, 0}.covers(index, size_); }

  template <class Formula, class Slopes>
  void add(const Formula& /*formula*/, const Slopes& slopes) {
    hold<Formula::operands>();
    run_vectorized([&]() LOSSFOLD_IN_LOOP {
      const auto element_at = elements<Formula::operands>();
      auto& gradients = buffers_.gradients;
      const int padded = padded_size(size_);
      LOSSFOLD_PADDED_LOOP
      for (int i = 0; i < padded; ++i)
        LOSSFOLD_INLINE_CALLS gradients.set(i, gradients[i] + slopes(element_at(i)));
    });
  }

 private:
  //! The `sweep::taker` for sweeps of these types. Their blocks must start and end at the same indices.
  template <class Reducer, operand_mask Operands, class Term>
  static void take_sweeps(const sweep* sweeps, int count) {
    state<Reducer>* results[most_joint_rows];
    for (int k = 0; k < count; ++k) {
      sweeps[k].row->template hold<Operands>();
      results[k] = static_cast<state<Reducer>*>(sweeps[k].state);
    }
    const host_row& any = *sweeps[0].row;
    row_block_of<typename Reducer::template term<T>> terms;
    run_vectorized([&terms, sweeps, count, padded = padded_size(any.size_)]() LOSSFOLD_IN_LOOP {
      for (int k = 0; k < count; ++k) {
        const Term& term = *static_cast<const Term*>(sweeps[k].term);
        const auto element_at = sweeps[k].row->template elements<Operands>();
        LOSSFOLD_PADDED_LOOP
        for (int i = 0; i < padded; ++i) LOSSFOLD_INLINE_CALLS terms.set(k * padded + i, term(element_at(i)));
      }
    });
    reduce_terms<Reducer>(terms, count, any.first_, any.size_, results);
  }

  //! Sweeps any number of blocks, and combines their states in double.
  template <class Reducer>
  LOSSFOLD_OUT_OF_LINE void combine_blocks(typename sweep::taker take, const void* term,
                                           state<Reducer>& result) {
    using wide = rebind_t<state<Reducer>, double>;
    const wide nothing = static_cast<wide>(Reducer::template identity<T>());
    wide total = nothing;
    std::vector<wide> chunks(size() > host_row_chunk ? ceil_div(size(), host_row_chunk) : 0, nothing);
    for_each_block([&](host_row& part) {
      state<Reducer> narrow;
      const sweep own{&part, term, &narrow};
      take(&own, 1);
      const auto found = static_cast<wide>(narrow);
      wide& sum = chunks.empty() ? total : chunks[part.first_ / host_row_chunk];
      sum = part.first_ % host_row_chunk == 0 ? found : Reducer::combine(sum, found);
    });
    for (const wide& chunk : chunks) total = Reducer::combine(total, chunk);
    result = static_cast<state<Reducer>>(total);
  }

  //! Calls `visit(part)` with an access whose current block is each one in turn.
  template <class Visit>
  void for_each_block(const Visit& visit) {
    const auto run_chunk = [&](host_row& part, index_t begin) {
      for (index_t first = begin; first < std::min(begin + host_row_chunk, size()); first += row_block) {
        part.move_to(first);
        visit(part);
      }
    };
    if (size() <= host_row_chunk) return run_chunk(*this, 0);
    // Out of line, so that the buffers are not in the stack frame of every short row.
    parallel_for(where_.thread_limit, ceil_div(size(), host_row_chunk), size(),
                 [&](index_t chunk) LOSSFOLD_OUT_OF_LINE {
                   row_buffers<Pass> buffers;
                   host_row part(where_, buffers);
                   run_chunk(part, chunk * host_row_chunk);
                 });
  }

  [[nodiscard]] int size_from(index_t first) const {
    return static_cast<int>(std::min<index_t>(size() - first, row_block));
  }

  void move_to(index_t first) {
    if (first == first_) return;
    first_ = first;
    size_ = size_from(first);
    held_ = 0;
  }

  //! Loads those `Operands` of the current block that are not loaded yet. So a row of one block is converted
  //! only once, however many sweeps read it.
  template <operand_mask Operands>
  void hold() {
    (load<Is, Pass::template is_row<Is, Operands>>(), ...);
    held_ |= Operands;
  }

  template <int I, bool IsWanted>
  void load() {
    if constexpr (IsWanted) {
      if ((held_ >> I & 1U) != 0) return;
      run_vectorized([this]() LOSSFOLD_IN_LOOP {
        const index_t stride = where_.data.strides[Pass::source_port(I)].along;
        const index_t offset = where_.offsets[Pass::source_port(I)] + first_ * stride;
        T* const copy = buffers_.copies[I].items + slot_;
        inputs_[I] =
            pad_block(load_block(where_.pass.template source<I>(), offset, stride, size_, copy), size_, copy);
      });
    }
  }

  template <operand_mask Operands>
  [[nodiscard]] LOSSFOLD_IN_LOOP auto elements() const {
    return [inputs = values<const T*, Pass::arity>{{inputs_[Is]...}}, first = first_](int i)
               LOSSFOLD_IN_LOOP {
                 return typename Pass::element{
                     {{(Pass::template is_row<Is, Operands> ? inputs[Is][i] : T(0))...}}, {first, i}};
               };
  }

  void store_gradients() {
    run_vectorized([&]() LOSSFOLD_IN_LOOP { (store<Gradients>(), ...); });
  }

  template <int Gradient>
  LOSSFOLD_IN_LOOP void store() {
    constexpr int array = Pass::gradient_port(Gradient);
    const port& target = where_.data.ports[array];
    T* const slopes = buffers_.gradients.parts[Gradient].items;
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
    std::fill_n(slopes, row_span, T(0));  // A constant count spares a short row the call of memset.
    if (count > row_span) std::fill(slopes + row_span, slopes + padded_size(count), T(0));
  }

  const place& where_;
  row_buffers<Pass>& buffers_;
  row_worker<Pass>* worker_;
  int slot_;

  // The current block.
  int size_;
  index_t first_ = 0;
  operand_mask held_ = 0;
  values<const T*, Pass::arity> inputs_{};
};

}  // namespace lossfold::detail
LOSSFOLD_END_FUNCTOR_LOOPS

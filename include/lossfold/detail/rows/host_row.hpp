//! Runs any row functor on the CPU, one row at a time. Each tile along the row is one part of a replay.
#pragma once

#include <lossfold/detail/rows/host_gather.hpp>
#include <lossfold/detail/rows/host_sweep.hpp>
#include <lossfold/detail/rows/pass.hpp>

LOSSFOLD_BEGIN_FUNCTOR_LOOPS
namespace lossfold::detail {

//! The access (context.hpp) to one row.
template <class Pass>
class host_row {
  using T = typename Pass::compute_type;
  using operands = make_indices<Pass::arity>;
  static constexpr int pitch = row_tiles<T>::pitch;

 public:
  struct place {
    const Pass& pass;
    const row_pass_data& data;
    index_t task;
    index_t row;
    const typename Pass::offsets& offsets;
  };

  host_row(const place& where, row_tiles<T>& tiles) : where_(where), tiles_(tiles) {}

  [[nodiscard]] index_t size() const { return where_.data.nest.length; }

  template <operand_mask Operands>
  [[nodiscard]] typename Pass::element at(index_t index) const {
    return where_.pass.template read<Operands>(where_.offsets, where_.data.strides.data(), index, operands{});
  }

  template <class Reducer, class Formula, class Term>
  typename Reducer::template state<T> reduce(const Formula& /*formula*/, const Term& term) {
    return tile_sweep<Reducer, T>::of_row(tiles_, [&term](row_tiles<T>& tile, T* terms) {
      tile.hold(Formula::operands);
      run_vectorized([&term, &tile, terms]()
                         LOSSFOLD_IN_LOOP { write_terms<Formula::operands>(term, tile, terms); });
    });
  }

  template <class Run>
  void replay(const Run& run) {
    tiles_.for_each([&](row_tiles<T>& tile) {
      host_row part(where_, tile);
      tile.zero_gradients();
      run(part);
      tile.store_gradients();
    });
  }

  void clear_gradients() {
    if constexpr (Pass::gradient_count > 0) tiles_.clear_gradients();
  }

  [[nodiscard]] bool covers(index_t index) const {
    return row_position{tiles_.first(), 0}.covers(index, tiles_.size());
  }

  template <class Formula, class Slopes>
  void add(const Formula& /*formula*/, const Slopes& slopes) {
    tiles_.hold(Formula::operands);
    run_vectorized([&slopes, &tile = tiles_]()
                       LOSSFOLD_IN_LOOP { add_slopes<Formula::operands>(slopes, tile, tile.gradients()); });
  }

 private:
  // `__restrict` lets the compiler read a formula's numbers once, before the loop.
  template <operand_mask Operands, class Term>
  LOSSFOLD_IN_LOOP static void write_terms(const Term& term, const row_tiles<T>& tile, T* __restrict terms) {
    const auto element_at = elements_of<Pass, Operands>(tile, operands{});
    const int padded = padded_size(tile.size());
    LOSSFOLD_PADDED_LOOP
    for (int i = 0; i < padded; ++i)
      LOSSFOLD_INLINE_CALLS write_parts(terms + i, pitch, term(element_at(i, i)));
  }

  template <operand_mask Operands, class Slopes>
  LOSSFOLD_IN_LOOP static void add_slopes(const Slopes& slopes, const row_tiles<T>& tile,
                                          T* __restrict gradients) {
    constexpr int count = item_count<typename Pass::slopes>;
    const auto element_at = elements_of<Pass, Operands>(tile, operands{});
    const int padded = padded_size(tile.size());
    LOSSFOLD_PADDED_LOOP
    for (int i = 0; i < padded; ++i) {
      LOSSFOLD_INLINE_CALLS write_parts(gradients + i, pitch,
                                        read_parts<count>(gradients + i, pitch) + slopes(element_at(i, i)));
    }
  }

  const place& where_;
  row_tiles<T>& tiles_;
};

//! Evaluates batches of one row.
template <class Pass>
class single_rows {
  using evaluator = typename Pass::evaluator;
  using element = typename Pass::sink_type::element;

 public:
  single_rows(const Pass& pass, const row_pass_data& data) : pass_(pass), data_(data) {}

  //! Stores the gradients of the batch that `tiles` has started.
  void evaluate(const row_batch& batch, const typename Pass::offsets& offsets,
                row_tiles<typename Pass::compute_type>& tiles) {
    const typename host_row<Pass>::place where{pass_, data_, batch.task, batch.row, offsets};
    host_row<Pass> row(where, tiles);
    const auto numbers = pass_.numbers(offsets, typename Pass::source_indices{});
    const bool kept = evaluator::keeps(pass_.f, numbers);
    auto&& access = with_short_rows<Pass>(where, row, kept);
    if (kept) {
      found_ = evaluator::evaluate(pass_.f, pass_.sink.reducer, numbers, access);
    } else {
      found_ = {};
      access.clear_gradients();
    }
  }

  //! The channels of one row of that batch.
  [[nodiscard]] element found(int /*lane*/) const { return found_; }

 private:
  const Pass& pass_;
  const row_pass_data& data_;
  element found_{};
};

}  // namespace lossfold::detail
LOSSFOLD_END_FUNCTOR_LOOPS

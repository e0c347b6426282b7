//! Runs a functor that has `one_plain_sweep` (tape.hpp) on the CPU with a row in each lane of a vector, its
//! own arithmetic included.
//!
//! A compiler vectorizes a loop over rows only if there is no loop inside, and a functor cannot be suspended
//! at its sweep. So the whole functor is run in four loops, one for each `lane_job`, and the compiler removes
//! what that job does not use.
#pragma once

#include <algorithm>
#include <type_traits>
#include <vector>

#include <lossfold/detail/rows/context.hpp>
#include <lossfold/detail/rows/host_sweep.hpp>
#include <lossfold/detail/rows/pass.hpp>

LOSSFOLD_BEGIN_FUNCTOR_LOOPS
namespace lossfold::detail {

enum class lane_job {
  pick,  //!< For each row: reads the elements that the functor picks by index, and finds the sweep's reducer.
  terms,   //!< For each element: writes its term in the sweep.
  finish,  //!< For each row: computes its channels and its tape from the sweep's state.
  replay,  //!< For each element: computes its gradients.
};

//! What the jobs leave for each other, lane by lane.
template <class Pass>
struct lane_records {  // NOLINT(*-member-init): it is scratch
  using T = typename Pass::compute_type;
  using run = typename Pass::evaluator::run;

  alignas(host_cache_line) T picks[reductions_of<typename run::loss>][Pass::arity][most_lanes];
  alignas(host_cache_line) T saved[run::slots][3][most_lanes];
  T adjoints[run::slots][most_lanes];
  int is_active[run::slots][most_lanes];
  int is_kept[most_lanes];
  int has_gradients[most_lanes];
};

//! The access (context.hpp) of one job in one lane.
template <class Pass>
struct lane_row {
  using T = typename Pass::compute_type;
  using element_type = typename Pass::element;
  static constexpr int slots = Pass::evaluator::run::slots;

  lane_job job;
  int lane;
  index_t length;
  lane_records<Pass>* records;
  int picks = 0;  //!< So far.

  // For `pick`. The offsets are those of lane 0.
  const Pass* pass = nullptr;
  const row_strides* strides = nullptr;
  const typename Pass::offsets* offsets = nullptr;
  void (*take_sweep)(row_tiles<T>&, term_writer<T>, std::vector<T>&) = nullptr;

  // For the other jobs.
  element_type element{};
  T* term = nullptr;
  const T* states = nullptr;
  row_tape<T, slots> tape{};
  bool has_gradients = true;
  typename Pass::slopes slopes{};

  [[nodiscard]] LOSSFOLD_IN_LANE index_t size() const { return length; }

  template <operand_mask Operands>
  LOSSFOLD_IN_LANE element_type at(index_t index) {
    return pick<Operands>(index, make_indices<Pass::arity>{});
  }

  //! Before the sweep has been taken, it returns the state of an empty row. Nothing uses that.
  template <class Reducer, class Formula, class Term>
  LOSSFOLD_IN_LANE typename Reducer::template state<T> reduce(const Formula& /*formula*/,
                                                              const Term& term_of) {
    using sweep = tile_sweep<Reducer, T>;
    if (job == lane_job::finish) return read_parts<sweep::state_size>(states + lane, most_lanes);
    if (job == lane_job::terms)
      LOSSFOLD_INLINE_CALLS write_parts(term, row_tiles<T>::pitch, term_of(element));
    take_sweep = sweep::of_lanes;
    return Reducer::template identity<T>();
  }

  LOSSFOLD_IN_LANE void replay_later(const row_tape<T, slots>& recorded, bool is_wanted) {
    has_gradients = is_wanted;
    LOSSFOLD_UNROLL
    for (int i = 0; i < slots; ++i) tape.entries[i] = recorded[i];
  }

  template <class Formula, class Slopes>
  LOSSFOLD_IN_LANE void add(const Formula& /*formula*/, const Slopes& slopes_at) {
    LOSSFOLD_INLINE_CALLS slopes = slopes + slopes_at(element);
  }

  template <operand_mask Operands, int... Is>
  LOSSFOLD_IN_LANE element_type pick(index_t index, indices<Is...> operands) {
    auto& record = records->picks[picks++];
    element_type picked{{}, {index, 0}};
    if (job == lane_job::pick) {
      typename Pass::offsets own{};
      ((own[Pass::source_port(Is)] =
            (*offsets)[Pass::source_port(Is)] + lane * strides[Pass::source_port(Is)].across[0]),
       ...);
      if (index >= 0 && index < length) picked = pass->template read<Operands>(own, strides, index, operands);
      ((Pass::template is_row<Is, Operands> ? void(record[Is][lane] = picked.items[Is]) : void()), ...);
    } else {
      ((Pass::template is_row<Is, Operands> ? void(picked.items[Is] = record[Is][lane]) : void()), ...);
    }
    return picked;
  }
};

template <class Pass>
inline constexpr bool runs_in_lanes<lane_row<Pass>> = true;

//! Evaluates batches of rows. A row whose tiles lie along it is in every lane of one span.
template <class Pass, class = typename Pass::source_indices>
class lane_rows;

template <class Pass, int... Is>
class lane_rows<Pass, indices<Is...>> {
  using T = typename Pass::compute_type;
  using evaluator = typename Pass::evaluator;
  using functor = typename Pass::functor_type;
  using run = typename evaluator::run;
  using element = typename Pass::sink_type::element;
  using access = lane_row<Pass>;

  //! Numbers narrower than an int are widened, since vectors of them would have more lanes than a span.
  template <int I>
  using held = decltype(+typename Pass::template item<I>{});

 public:
  // NOLINTNEXTLINE(*-member-init): the arrays are scratch
  lane_rows(const Pass& pass, const row_pass_data& data) : pass_(pass), data_(data) {}

  //! Stores the gradients of the batch that `tiles` has started.
  void evaluate(const row_batch& batch, const typename Pass::offsets& offsets, row_tiles<T>& tiles) {
    (load<Is>(offsets, batch.rows), ...);
    if (!find_kept(batch.rows)) return tiles.clear_gradients();
    [[maybe_unused]] const auto take_sweep = pick(offsets, batch.rows);
    if constexpr (evaluator::reads_rows)
      take_sweep(
          tiles, [this](row_tiles<T>& tile, T* terms) { for_each_element<lane_job::terms>(tile, terms); },
          states_);
    finish(batch.rows);
    if constexpr (Pass::gradient_count > 0) {
      tiles.for_each([this](row_tiles<T>& tile) {
        for_each_element<lane_job::replay>(tile, tile.gradients());
        tile.store_gradients();
      });
    }
  }

  //! The channels of one row of that batch.
  [[nodiscard]] element found(int lane) const {
    return records_.is_kept[lane] != 0 ? found_[lane] : element{};
  }

 private:
  template <int I>
  void load([[maybe_unused]] const typename Pass::offsets& offsets, [[maybe_unused]] int rows) {
    if constexpr (!Pass::template is_row<I>) {
      constexpr int array = Pass::source_port(I);
      held<I>* const numbers = at<I>(numbers_).items;
      const auto* const items = load_run<held<I>, typename Pass::source_types::template item<I>>(
          data_.ports[array], offsets[array], data_.strides[array].across[0], rows, numbers);
      copy_padded(items, rows, numbers);
    }
  }

  template <int I>
  [[nodiscard]] LOSSFOLD_IN_LANE auto number([[maybe_unused]] int lane) const {
    if constexpr (Pass::template is_row<I>) {
      return T(0);
    } else if constexpr (std::is_same_v<typename Pass::template item<I>, bool>) {
      return at<I>(numbers_)[lane] != 0;
    } else {
      return at<I>(numbers_)[lane];
    }
  }

  [[nodiscard]] LOSSFOLD_IN_LANE auto numbers(int lane) const { return tuple_of(number<Is>(lane)...); }

  //! Returns whether any row is kept.
  bool find_kept(int rows) {
    int any = 0;
    run_vectorized([this, padded = padded_size(rows), &any]() LOSSFOLD_IN_LOOP {
      functor f = pass_.f;  // A copy, which no store in the loop can change.
      int found = 0;
      for (int lane = 0, end = padded; lane < end; ++lane)
        found |= records_.is_kept[lane] = int{evaluator::keeps(f, numbers(lane))};
      any = found;
    });
    return any != 0;
  }

  LOSSFOLD_IN_LANE void run_once(const functor& f, access& row) const {
    typename run::template context<access> context(row, row.tape, row.job == lane_job::replay);
    run::result(f, context, numbers(row.lane));
  }

  //! Returns the function that takes the sweep.
  LOSSFOLD_OPAQUE auto pick(const typename Pass::offsets& offsets, int rows) {
    decltype(access::take_sweep) take_sweep = nullptr;
    int picks = 0;
    for (int lane = 0; lane < rows; ++lane) {
      access row{lane_job::pick,       lane,    data_.nest.length, &records_, 0, &pass_,
                 data_.strides.data(), &offsets};
      run_once(pass_.f, row);
      take_sweep = row.take_sweep;
      picks = row.picks;
    }
    for (int i = 0; i < picks && rows % row_span != 0; ++i) {
      for (T* const items : records_.picks[i])
        std::fill(items + rows, items + padded_size(rows), items[rows - 1]);
    }
    return take_sweep;
  }

  //! Runs a job for each element of the tile. The job's numbers go to `results`, the tile's pitch apart.
  template <lane_job Job>
  void for_each_element(row_tiles<T>& tile, T* results) {
    tile.hold(evaluator::rows);
    const next_tile next = Job == lane_job::replay ? tile.next_gradient() : next_tile{};
    run_vectorized([this, &tile, &next, results]()
                       LOSSFOLD_IN_LOOP { loop_over_elements<Job>(tile, next, results); });
  }

  template <lane_job Job>
  LOSSFOLD_IN_LANE void loop_over_elements(const row_tiles<T>& tile, const next_tile& next, T* results) {
    functor f = pass_.f;
    const auto element_at = elements_of<Pass, evaluator::rows>(tile, make_indices<Pass::arity>{});
    const index_t length = tile.length();
    const int lanes = tile.lanes();
    const int steps = tile.steps();
    const int by_step = tile.index_by_step();
    const int by_lane = tile.index_by_lane();
    for (int span = 0; span < lanes; span += row_span) {
      for (int step = 0; step < steps; ++step) {
        if (Job == lane_job::replay) next.prefetch_span(step, span);
        LOSSFOLD_ONE_SPAN_LOOP
        for (int lane = 0; lane < row_span; ++lane) {
          const int place = step * lanes + span + lane;
          access row{Job, span + lane, length, &records_};
          row.element = element_at(place, step * by_step + (lane & -by_lane));
          if constexpr (Job == lane_job::replay) {
            replay(f, row, results + place);
          } else {
            row.term = results + place;
            run_once(f, row);
          }
        }
      }
    }
  }

  LOSSFOLD_IN_LANE void replay(const functor& f, access& row, T* gradients) const {
    const int lane = row.lane;
    LOSSFOLD_UNROLL
    for (int i = 0; i < run::slots; ++i) {
      const auto& saved = records_.saved[i];
      row.tape.entries[i] = {{{saved[0][lane], saved[1][lane], saved[2][lane]}},
                             {records_.is_active[i][lane] != 0, records_.adjoints[i][lane]}};
    }
    const bool has_gradients = records_.has_gradients[lane] != 0;
    run_once(f, row);
    LOSSFOLD_UNROLL
    for (int i = 0; i < Pass::gradient_count; ++i)
      gradients[i * row_tiles<T>::pitch] = scalar::choose(has_gradients, row.slopes[i], T(0));
  }

  void finish(int rows) {
    run_vectorized([this, rows]() LOSSFOLD_IN_LOOP {
      functor f = pass_.f;
      auto reducer = pass_.sink.reducer;
      const T* const states = states_.data();
      const index_t length = data_.nest.length;
      const int padded = padded_size(rows);
      LOSSFOLD_PADDED_LOOP
      for (int lane = 0; lane < padded; ++lane) {
        access row{lane_job::finish, lane, length, &records_};
        row.states = states;
        found_.set(lane, evaluator::evaluate(f, reducer, numbers(lane), row));
        if constexpr (Pass::gradient_count > 0) {
          records_.has_gradients[lane] = records_.is_kept[lane] & int{row.has_gradients};
          LOSSFOLD_UNROLL
          for (int i = 0; i < run::slots; ++i) {
            LOSSFOLD_UNROLL
            for (int k = 0; k < 3; ++k) records_.saved[i][k][lane] = row.tape.entries[i].saved[k];
            records_.adjoints[i][lane] = row.tape.entries[i].adjoint.first;
            records_.is_active[i][lane] = int{row.tape.entries[i].adjoint.active};
          }
        }
      }
    });
  }

  const Pass& pass_;
  const row_pass_data& data_;
  lane_records<Pass> records_;
  alignas(host_cache_line) tuple<values<held<Is>, most_lanes>...> numbers_;
  alignas(host_cache_line) struct_of_arrays<element, most_lanes> found_;
  std::vector<T> states_;
};

}  // namespace lossfold::detail
LOSSFOLD_END_FUNCTOR_LOOPS

//! Runs a pass over rows on the CPU. Threads take whole rows, or chunks of rows that are few and long.
//!
//! The sweep of a short row is a chain of instructions that each wait for the last, which leaves a CPU mostly
//! idle. So a row's first sweep waits for those of the next rows, and all are taken together. A functor
//! cannot be suspended, so the next row runs inside the call that waits, and the rows then finish in reverse
//! order.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include <lossfold/detail/host/context.hpp>
#include <lossfold/detail/rows/host_gather.hpp>
#include <lossfold/detail/rows/host_row.hpp>

LOSSFOLD_BEGIN_FUNCTOR_LOOPS
namespace lossfold::detail {

//! Runs the rows of a range of tasks on one thread.
template <class Pass>
class row_worker {
  using evaluator = typename Pass::evaluator;
  using state = typename Pass::sink_type::state;
  using sweep = block_sweep<host_row<Pass>>;

  //! Whether the stack has room for several rows at once.
  static constexpr bool has_small_frame =
      evaluator::short_rows == 0 && evaluator::run::slots <= default_reductions;

 public:
  // NOLINTNEXTLINE(*-member-init): the buffers are scratch
  row_worker(const Pass& pass, const row_pass_data& data, int thread_limit, index_t begin, index_t end)
      : pass_(pass),
        data_(data),
        thread_limit_(thread_limit),
        task_(begin),
        row_(begin),
        end_(end),
        pitch_(padded_size(static_cast<int>(std::clamp<index_t>(data.nest.length, 1, row_block)))),
        total_(pass.sink.identity()) {
    // Rows that share a task must finish in order.
    if (has_small_frame && data.nest.tasks == data.nest.rows)
      most_waiting_ = std::min(most_joint_rows, row_block / pitch_);
  }

  //! Returns the total of the rows.
  state run() {
    while (task_ < end_) run_next_row();
    return total_;
  }

  //! Takes a row's first sweep, together with those of the next rows that have the same `take`.
  LOSSFOLD_IN_LOOP void take_with_later_rows(typename sweep::taker take, const sweep& own) {
    if (waiting_count_ > 0 && take != take_) return take(&own, 1);
    take_ = take;
    waiting_[waiting_count_++] = {own.row, own.term, own.state};
    while (waiting_count_ > 0 && waiting_count_ < most_waiting_ && task_ < end_) run_next_row();
    if (waiting_count_ > 0) take(waiting_, std::exchange(waiting_count_, 0));
  }

 private:
  LOSSFOLD_OUT_OF_LINE void run_next_row() {
    const row_nest& nest = data_.nest;
    const typename host_row<Pass>::place where{
        pass_,        data_, task_, row_, nest.offsets_at<Pass::port_count>(row_, data_.strides.data()),
        thread_limit_};
    row_ += nest.tasks;
    if (row_ >= nest.rows) row_ = ++task_;

    host_row<Pass> row(where, buffers_, waiting_count_ * pitch_, this);
    const auto numbers = pass_.numbers(where.offsets, typename Pass::source_indices{});
    typename Pass::sink_type::element found{};
    const bool kept = evaluator::keeps(pass_.f, numbers);
    auto&& access = with_short_rows<Pass>(where, row, kept);
    if (kept) {
      found = evaluator::evaluate(pass_.f, pass_.sink.reducer, numbers, access);
    } else {
      access.clear_gradients();
    }
    pass_.write(where.offsets, found);
    total_ = pass_.sink(total_, pass_.sink.widen(pass_.sink.lift(found)));
  }

  row_buffers<Pass> buffers_;
  const Pass& pass_;
  const row_pass_data& data_;
  int thread_limit_;
  index_t task_;  //!< Of the next row.
  index_t row_;
  index_t end_;
  int pitch_;  //!< Between the copies of rows that wait.
  state total_;

  int most_waiting_ = 1;
  int waiting_count_ = 0;
  typename sweep::taker take_ = nullptr;
  sweep waiting_[most_joint_rows];
};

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
    totals[share] =
        row_worker<Pass>(pass, data, shares_chunks ? thread_limit : 1, share_begin(nest.tasks, shares, share),
                         share_begin(nest.tasks, shares, share + 1))
            .run();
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

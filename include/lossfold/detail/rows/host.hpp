//! Runs a pass over rows on the CPU. Threads take whole batches of rows, or chunks of rows that are few and
//! long.
#pragma once

#include <algorithm>
#include <memory>
#include <type_traits>
#include <vector>

#include <lossfold/detail/host/context.hpp>
#include <lossfold/detail/rows/host_lanes.hpp>
#include <lossfold/detail/rows/host_row.hpp>

LOSSFOLD_BEGIN_FUNCTOR_LOOPS
namespace lossfold::detail {

template <class Pass, class = make_indices<Pass::arity>, class = make_indices<Pass::gradient_count>>
struct movers_of;

template <class Pass, int... Is, int... Gradients>
struct movers_of<Pass, indices<Is...>, indices<Gradients...>> {
  using T = typename Pass::compute_type;

  template <int I>
  static constexpr typename row_movers<T>::loader loader() {
    if constexpr (Pass::template is_row<I>) {
      return load_run<T, typename Pass::source_types::template item<I>>;
    } else {
      return nullptr;
    }
  }

  static constexpr typename row_movers<T>::loader loaders[] = {loader<Is>()...};
  static constexpr typename row_movers<T>::storer storers[] = {
      store_run<T, typename Pass::gradient_types::template item<Gradients>>..., nullptr};
  static constexpr row_movers<T> value{loaders, Pass::arity,          Pass::source_port(0),
                                       storers, Pass::gradient_count, Pass::gradient_port(0)};
};

//! One thread's share of a pass.
struct host_share {
  index_t begin;  //!< Its first task.
  index_t end;
  int rows_across;   //!< As the function of that name returns it.
  int thread_limit;  //!< For the chunks of a row.
};

//! Calls `visit(task, row, rows)` for each `row_batch` of a share. A task's rows come in order.
LOSSFOLD_OPAQUE inline void for_each_batch(const row_nest& nest, const host_share& share,
                                           callback<index_t, index_t, int> visit) {
  const index_t width = std::max(share.rows_across, 1);
  const index_t line = nest.extents[0];
  index_t end = 0;
  for (index_t begin = share.begin; begin < share.end; begin = end) {
    end = std::min(begin + width, share.end);
    if (width > 1 && line < nest.tasks) end = std::min(end, begin - begin % line + line);
    for (index_t round = 0; round + begin < nest.rows; round += nest.tasks) {
      for (index_t row = round + begin, last = std::min(round + end, nest.rows); row < last;) {
        const index_t rows = width == 1 ? 1 : std::min(last - row, line - row % line);
        visit(row - round, row, static_cast<int>(rows));
        row += rows;
      }
    }
  }
}

//! Returns the total of a share's rows.
template <class Pass>
typename Pass::sink_type::state run_share(const Pass& pass, const row_pass_data& data,
                                          const host_share& share) {
  using worker = std::conditional_t<Pass::evaluator::in_lanes, lane_rows<Pass>, single_rows<Pass>>;
  const auto rows = std::make_unique<worker>(pass, data);
  row_tiles<typename Pass::compute_type> tiles(data, movers_of<Pass>::value, share.rows_across > 0,
                                               share.thread_limit);
  const auto& sink = pass.sink;
  const bool writes = sink.has(role::store) || sink.has(role::per_output);
  auto total = sink.identity();
  for_each_batch(data.nest, share, [&](index_t task, index_t row, int count) {
    auto offsets = data.nest.offsets_at<Pass::port_count>(row, data.strides.data());
    const row_batch batch{task, row, count, offsets.items};
    tiles.start(batch);
    rows->evaluate(batch, offsets, tiles);
    auto sum = total;
    for (int lane = 0; lane < count; ++lane) sum = sink(sum, sink.widen(sink.lift(rows->found(lane))));
    total = sum;
    for (int lane = 0; writes && lane < count; ++lane) {
      pass.write(offsets, rows->found(lane));
      for (int channel = 0; channel < Pass::sink_type::channel_count; ++channel)
        offsets[channel] += data.strides[channel].across[0];
    }
  });
  return total;
}

template <class Pass>
void run_rows_on_host(const row_pass_data& data, int thread_limit) {
  using evaluator = typename Pass::evaluator;
  const Pass pass{{*static_cast<const typename Pass::functor_type*>(data.functor),
                   {*static_cast<const typename Pass::reducer_type*>(data.reducer), data.ports.data()}}};
  const row_nest& nest = data.nest;
  const int across = !evaluator::in_lanes ? 0 : (evaluator::reads_rows ? rows_across(data) : most_lanes);
  const index_t width = std::max(across, 1);
  const index_t groups = ceil_div(nest.tasks, width);
  const index_t work = nest.rows * (evaluator::reads_rows ? std::max<index_t>(nest.length, 1) : 1);
  const index_t shares = std::min(wanted_tasks(work / 2), groups);
  const bool shares_chunks = nest.length / host_row_chunk > shares;

  std::vector<typename Pass::sink_type::state> totals(shares, pass.sink.identity());
  parallel_for(shares_chunks ? 1 : thread_limit, shares, work, [&](index_t share) {
    totals[share] = run_share(pass, data,
                              {share_begin(groups, shares, share) * width,
                               std::min(share_begin(groups, shares, share + 1) * width, nest.tasks), across,
                               shares_chunks ? thread_limit : 1});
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

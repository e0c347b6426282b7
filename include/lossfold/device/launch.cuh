//! From a pass and its loop nest to kernel launches.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include <lossfold/device/axis_kernel.cuh>
#include <lossfold/device/axis_planner.hpp>
#include <lossfold/device/flat_kernel.cuh>
#include <lossfold/device/flat_planner.hpp>
#include <lossfold/device/runtime.hpp>
#include <lossfold/device/short_row_kernel.cuh>
#include <lossfold/device/short_row_planner.hpp>
#include <lossfold/device/workspace.hpp>

namespace lossfold::detail {

struct kernel_properties {
  int resident_blocks = 0;  //!< On the whole device.
  bool can_wait = false;    //!< Whether its code is from sm_90 or later, whatever the device is.
};

//! One kernel's properties on each device, queried once.
class kernel_cache {
 public:
  LOSSFOLD_LOCAL kernel_properties get(const void* kernel, const device_properties& device) {
    const std::scoped_lock lock(mutex_);
    by_device_.resize(std::max<std::size_t>(by_device_.size(), device.id + 1));
    kernel_properties& known = by_device_[device.id];
    if (known.resident_blocks == 0) {
      cudaFuncAttributes attributes{};
      int blocks = 0;
      check(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel");
      check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, tuning::block_threads, 0),
            "sizing a grid");
      known = {std::max(blocks, 1) * device.multiprocessors, attributes.ptxVersion >= 90};
    }
    return known;
  }

 private:
  std::mutex mutex_;
  std::vector<kernel_properties> by_device_;
};

template <class Backend>
struct launcher {
  cudaStream_t stream;
  const device_properties& device;
  workspace::frame& scratch;

  template <class Pass>
  LOSSFOLD_LOCAL void flat(const Pass& pass, const loop_nest& nest) const {
    using shape = tile_shape<Pass>;
    static kernel_cache cache;
    const auto kernel = flat_kernel<Backend, Pass>;
    const flat_geometry geometry = plan_flat(nest, {shape::flat_steps, shape::flat_slots});
    const int resident_blocks = cache.get(reinterpret_cast<const void*>(kernel), device).resident_blocks;
    const int blocks = flat_blocks(geometry, resident_blocks, pass.sink.has(role::total));

    auto* block_totals = allocate_totals(pass.sink, blocks);
    // A grid of one wave takes about as long as the host needs for a second launch.
    const int counter = block_totals != nullptr && blocks <= resident_blocks ? stream_counter() : no_counter;
    launch(kernel, blocks, false, pass, geometry, uniform_streams<Pass>(nest), block_totals, counter);
    if (counter == no_counter) finish_totals(pass.sink, block_totals, blocks);
  }

  //! For a nest that is not flat.
  template <class Pass>
  LOSSFOLD_LOCAL void shaped(const Pass& pass, const loop_nest& nest) const {
    if constexpr (fits_row_kernel<typename Pass::sink_type>) {
      using shape = tile_shape<Pass>;
      if (const auto geometry = plan_rows(nest, {shape::flat_steps, shape::flat_slots}))
        return rows(pass, nest, *geometry);
    }
    axis(pass, nest);
  }

  template <class Pass>
  LOSSFOLD_LOCAL void rows(const Pass& pass, const loop_nest& nest, const row_geometry& geometry) const {
    launch(row_kernel<Pass>, row_blocks(geometry), false, pass, geometry, uniform_streams<Pass>(nest),
           nest.streams[0].strides[1]);
  }

  template <class Pass>
  LOSSFOLD_LOCAL void axis(const Pass& pass, const loop_nest& nest) const {
    using state = typename Pass::sink_type::state;
    static kernel_cache cache;
    const auto kernel = axis_kernel<Backend, Pass>;
    const int resident_blocks = cache.get(reinterpret_cast<const void*>(kernel), device).resident_blocks;
    const axis_planner planner(nest, {tile_shape<Pass>::axis_steps, tile_shape<Pass>::axis_slots},
                               resident_blocks, sizeof(state));
    const axis_plan plan = planner.best();
    const axis_geometry& geometry = plan.geometry;
    const dim3 grid = planner.grid(geometry);
    const auto blocks = static_cast<int>(grid.x * grid.y * grid.z);
    values<axis_strides, Pass::stream_count> strides{};
    for (int i = 0; i < Pass::stream_count; ++i) strides[i] = planner.strides(plan, nest.streams[i]);

    auto* block_totals = allocate_totals(pass.sink, blocks);
    const bool split = nest.has_per_output && geometry.splits() > 1;
    state* partials = split ? scratch.allocate<state>(geometry.outputs() * geometry.splits()) : nullptr;
    launch(kernel, grid, false, pass, geometry, strides, block_totals, partials);
    if (split) finish_outputs(pass.sink, geometry, strides.items, partials);
    finish_totals(pass.sink, block_totals, blocks);
  }

  //! `overlap` lets the kernel start before its predecessor ends; it must then wait for it.
  template <class... Parameters>
  LOSSFOLD_LOCAL void launch(void (*kernel)(Parameters...), dim3 grid, bool overlap,
                             const Parameters&... arguments) const {
    cudaLaunchAttribute attribute{};
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{grid, tuning::block_threads, 0, stream, &attribute, overlap ? 1U : 0U};
    check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
  }

 private:
  //! A graph gets none: it may run on any stream, and its launches cost the host nothing.
  [[nodiscard]] int stream_counter() const {
    if (capturing_graph(stream) != nullptr) return no_counter;
    unsigned long long id = 0;
    check(cudaStreamGetId(stream, &id), "querying the stream");
    return id < tuning::stream_counters ? static_cast<int>(id) : no_counter;
  }

  template <class Pass>
  static values<bool, Pass::stream_count> uniform_streams(const loop_nest& nest) {
    values<bool, Pass::stream_count> uniform{};
    for (int i = 0; i < Pass::stream_count; ++i) uniform[i] = nest.streams[i].strides[0] == 0;
    return uniform;
  }

  template <class Sink>
  typename Sink::state* allocate_totals(const Sink& sink, int blocks) const {
    return blocks > 1 && sink.has(role::total) ? scratch.allocate<typename Sink::state>(blocks) : nullptr;
  }

  template <class Sink>
  LOSSFOLD_LOCAL void finish_totals(const Sink& sink, typename Sink::state* block_totals, int blocks) const {
    if (block_totals == nullptr) return;
    static kernel_cache cache;
    const auto kernel = finalize_totals<Backend, Sink>;
    launch(kernel, 1, cache.get(reinterpret_cast<const void*>(kernel), device).can_wait, sink, block_totals,
           blocks);
  }

  template <class Sink>
  LOSSFOLD_LOCAL void finish_outputs(const Sink& sink, const axis_geometry& geometry,
                                     const axis_strides* strides, typename Sink::state* partials) const {
    static kernel_cache cache;
    const auto kernel = finalize_outputs<Backend, Sink>;
    values<axis_strides, Sink::channel_count> own_strides{};
    std::copy_n(strides, Sink::channel_count, own_strides.items);
    const int lanes = tuning::finalize_lanes(geometry.splits(), tuning::block_threads);
    launch(kernel, static_cast<unsigned>(ceil_div(geometry.outputs() * lanes, tuning::block_threads)),
           cache.get(reinterpret_cast<const void*>(kernel), device).can_wait, sink, geometry, own_strides,
           partials, lanes);
  }
};

}  // namespace lossfold::detail

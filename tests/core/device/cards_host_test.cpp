// Every launcher on every kind of card. A launch that the card would refuse throws.
#include <lossfold/detail/elementwise/launch.hpp>
#include <lossfold/detail/linear/launch.hpp>
#include <lossfold/detail/matrices/sweeps/launch.hpp>
#include <lossfold/detail/plan/coefficients.hpp>
#include <lossfold/detail/segments/launch.hpp>

#include "core/device/simulated_calls.hpp"

namespace lossfold::test {
namespace {

//! Runs `test` on each card twice: with code for that card, and with nvcc's default, code for sm_75.
void on_every_card(const std::function<void(simulated_machine&, const device_executor<>&)>& test) {
  for (const card& model : cards) {
    for (const int code : {model.architecture, 75}) {
      INFO(model.name << " with code for sm_" << code);
      simulated_machine machine(model, code);
      test(machine, device_executor<>{});
      CHECK(machine.refused_launches == 0);
    }
  }
}

TEST_CASE("flat, axis and short-axis launches fit every card, and large ones fill it", "[cards]") {
  on_every_card([](simulated_machine& machine, const device_executor<>& gpu) {
    const simulated_kernel flat{6, 128}, axis{2, 16640}, short_axes{4, 32 << 10};
    const detail::elementwise_kernels code(detail::launch_shaped, {{4, 4}, {4, 4}, 8, true},
                                           {{&flat, &short_axes, &axis, &small_kernel, &small_kernel}});
    std::map<const simulated_kernel*, int> uses;
    for (const index_t size : {index_t{1} << 12, index_t{1} << 26, index_t{1} << 34}) {
      for (index_t length = 3; length <= size; length *= 11) {
        const dims shape{size / length, length};
        for (const dims& output : {dims{1}, dims{shape[0], 1}, dims{1, length}}) {
          INFO("shape " << shape << " into " << output);
          const detail::call_arrays call{{detail::layout_of(unread_floats(0, output), {})},
                                         {detail::layout_of(unread_floats(1, shape), {})},
                                         1};
          const dims space = detail::check_elementwise_call(call);
          machine.launches.clear();
          auto context = open_context(gpu);
          code.run(context, code, {{nullptr, nullptr, call}, space, detail::schedule(call, space)[0]});
          ++uses[machine.launches[0].kernel];
          if (size > 1 << 12) CHECK(machine.launches[0].blocks() >= machine.gpu.multiprocessors);
        }
      }
    }
    CHECK(uses.size() == 3);
  });
}

TEST_CASE("every card runs a row loss of any number of operands", "[cards]") {
  on_every_card([](simulated_machine& /*machine*/, const device_executor<>& gpu) {
    for (const int operands : {1, 2, 5, 8, 15, 16, 18, 25, 32}) {
      const simulated_row_loss loss(operands);
      for (const index_t length : {1, 10, 1000, 50257, 1 << 25}) {
        for (const index_t count : {1, 64, 5000}) {
          for (const int way : {0, 1, 2, 3}) {
            INFO(operands << " operands of " << count << " rows of " << length << ", way " << way);
            const detail::row_geometry plan = loss.run(gpu, count, length, way % 2, way >= 2);
            const index_t held = index_t{plan.staged} / plan.teams() * plan.blocks;
            REQUIRE((plan.kind == detail::team_kind::interleaved || held * plan.steps >= length * plan.held));
            // Interleaved teams can sum a gradient over rows only if compiled for many operands.
            REQUIRE((plan.kind != detail::team_kind::interleaved || way < 2 || operands > 8));
          }
        }
      }
    }
  });
}

TEST_CASE("a vocabulary's row is read about once, and a strided one is shared, whatever the code's age",
          "[cards]") {
  on_every_card([](simulated_machine& machine, const device_executor<>& gpu) {
    const simulated_row_loss loss;
    const detail::row_geometry plan = loss.run(gpu, 4096, 64128);
    CHECK(plan.kind == (machine.code >= 90 ? detail::team_kind::cluster : detail::team_kind::grid));
    // The RTX 5090's largest cluster is just too small, but so few rows are then read at once that they stay
    // cached.
    CHECK((plan.steps <= plan.held * detail::tuning::most_row_overflow ||
           plan.blocks == detail::tuning::most_cluster_blocks));
    CHECK(machine.launches[0].blocks() >= 2 * machine.gpu.multiprocessors);
    CHECK(loss.run(gpu, 64, 8192, 0).lanes() == 32);
  });
}

//! A pass over `size` elements with one total.
detail::one_axis_pass_data one_axis_pass(index_t size) {
  const detail::call_arrays call{{detail::layout_of(unread_floats(0, {1}), {})}, {}, 0};
  return {{nullptr, nullptr, call}, {size, {detail::role::total}}};
}

void check_predictor(simulated_machine& machine, const device_executor<>& gpu, int number_bytes, int order) {
  const simulated_kernel main{4 - order, (order == 2 ? 2880 : 1568) * number_bytes};
  const detail::predictor_kernels code(detail::launch_predictor,
                                       {order, number_bytes, 8, number_bytes, true, false},
                                       {{&main, nullptr, &small_kernel, &small_kernel, &small_kernel}});
  machine.on_launch = [&](const simulated_launch& launch, void** arguments) {
    // The Hessian's code can read rows only from shared memory.
    if (launch.kernel == &main && order == 2)
      CHECK(static_cast<const detail::predictor_geometry*>(arguments[4])->pitch > 0);
  };
  const index_t most_columns = order == 2 ? detail::most_hessian_coefficients : 100000;
  for (index_t columns = most_columns; columns > 0; columns = columns * 7 / 8) {
    for (const index_t count : {1, 10000000}) {
      INFO(count << " rows of " << columns << " in " << number_bytes << " bytes, order " << order);
      detail::predictor_arrays arrays{{}, {}, count, columns, columns, 1, 1, {}};
      arrays.derivatives.count = columns;
      auto context = open_context(gpu);
      REQUIRE_NOTHROW(code.run(context, code, {one_axis_pass(count), arrays}));
    }
  }
  machine.on_launch = nullptr;
}

TEST_CASE("a linear operand's launches fit every card", "[cards]") {
  on_every_card([](simulated_machine& machine, const device_executor<>& gpu) {
    for (const int number_bytes : {4, 8}) {
      for (const int order : {0, 1, 2}) check_predictor(machine, gpu, number_bytes, order);
    }
  });
}

TEST_CASE("the launches of segments fit every card, and large ones fill it", "[cards]") {
  on_every_card([](simulated_machine& machine, const device_executor<>& gpu) {
    for (int state_bytes = 4; state_bytes <= detail::tuning::most_segment_state_bytes; state_bytes += 4) {
      const int items = detail::tuning::segment_items(1, state_bytes);
      // Two shorts for each item, and a state for each warp in the scan and in the total.
      const simulated_kernel main{4, items * 4 * 256 + 48 * state_bytes};
      const detail::segment_kernels code(detail::launch_segments,
                                         {items, state_bytes, 2 * state_bytes, 4 * state_bytes},
                                         {{&small_kernel, &main, &small_kernel, &small_kernel}});
      for (const index_t size : {index_t{1}, index_t{1} << 33}) {
        INFO(size << " elements with states of " << state_bytes << " bytes");
        machine.launches.clear();
        auto context = open_context(gpu);
        code.run(context, code, {one_axis_pass(size), {nullptr, 1000, size, true, true}});
        if (size > 1) CHECK(machine.launches[1].blocks() >= machine.gpu.multiprocessors);
      }
    }
  });
}

constexpr simulated_kernel exact_sweep{2, 40 << 10};
constexpr simulated_kernel tensor_sweep{2, 47 << 10};

template <class Name>
constexpr const simulated_kernel* stand_in_for = &exact_sweep;
template <class Task, class Distances>
constexpr const simulated_kernel* stand_in_for<detail::on_tensor_cores<Task, Distances>> = &tensor_sweep;

struct simulated_pairwise_executor : detail::executor_base {
  static constexpr bool on_device = true;
  const device_executor<>& gpu;

  friend detail::device_context open_context(const simulated_pairwise_executor& executor) {
    return open_context(executor.gpu);
  }

  template <class Name>
  friend const detail::device_kernel& find_kernel(const simulated_pairwise_executor& /*executor*/,
                                                  detail::kernel_name<Name> /*name*/) {
    static const detail::device_kernel kernel(stand_in_for<Name>);
    return kernel;
  }
};

TEST_CASE("sweeps fit every card, and take tensor cores only in code from sm_80 on", "[cards]") {
  on_every_card([](simulated_machine& machine, const device_executor<>& gpu) {
    for (const index_t count : {1, 20000, 3000000}) {
      for (const index_t dimension : {3, 16, 200}) {
        for (const index_t sides : {1, 19}) {
          INFO(count << " rows in " << dimension << " dimensions, with " << sides << " sides");
          constexpr index_t columns = 100000;
          const auto matrix = kernel_matrix(gaussian_kernel{1}, unread_floats(0, {count, dimension}),
                                            unread_floats(1, {columns, dimension}));
          machine.launches.clear();
          multiply_into(simulated_pairwise_executor{{}, gpu}, unread_floats(2, {count, sides}), matrix,
                        unread_floats(3, {columns, sides}));
          const bool took_tensor_cores =
              std::any_of(machine.launches.begin(), machine.launches.end(),
                          [](const simulated_launch& launch) { return launch.kernel == &tensor_sweep; });
          CHECK(took_tensor_cores == (machine.code >= 80 && count > 1 && (dimension > 3 || sides > 1)));
        }
      }
    }
  });
}

}  // namespace
}  // namespace lossfold::test

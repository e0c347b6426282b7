// Which context a call runs in, and what it asks of that context, on a simulated machine.
#include <optional>

#include "core/device/simulated_calls.hpp"

namespace lossfold::test {
namespace {

//! Rows for a cluster of 8, and a row for the whole GPU. Both need more than 48 KiB of shared memory.
void run_long_rows(const simulated_row_loss& loss, const device_executor<>& gpu) {
  loss.run(gpu, 4096, 128256);
  loss.run(gpu, 1, 1 << 28);
}

TEST_CASE("part of a GPU gets only the clusters and grids that it can run", "[contexts]") {
  for (const int largest_cluster : {1, 2, 6, 8}) {
    for (const bool is_current : {false, true}) {
      CAPTURE(largest_cluster, is_current);
      simulated_machine machine(h100);
      const simulated_row_loss loss;
      run_long_rows(loss, device_executor<>{});

      CUstream_st stream{&machine.add_context(0, 8, largest_cluster)};
      if (is_current) machine.stack.push_back(stream.context);
      const auto stack = machine.stack;
      run_long_rows(loss, device_executor<>{is_current ? nullptr : &stream});
      CHECK(machine.launches[0].context == stream.context);
      CHECK(machine.launches[0].blocks() == 3 * 8);
      CHECK(machine.refused_launches == 0);
      CHECK(machine.stack == stack);
    }
  }
}

TEST_CASE("a workspace takes large arrays at their size, and frees those that it outgrows", "[contexts]") {
  constexpr index_t mebibyte = 1 << 20;
  static char nowhere[1];
  detail::workspace scratch(
      [](std::size_t /*bytes*/) { return std::shared_ptr<void>(nowhere, [](void*) {}); });
  const auto bytes_after = [&](std::initializer_list<index_t> requests) {
    detail::workspace::frame call(scratch, nullptr);
    for (const index_t mebibytes : requests) call.allocate<char>(mebibytes * mebibyte);
    return scratch.bytes() / mebibyte;
  };
  CHECK(bytes_after({1, 2000, 1000, 4}) == 3005);
  CHECK(bytes_after({1, 2000, 1000, 4}) == 3005);
  CHECK(bytes_after({1, 4000, 2000, 4}) == 6011);  // The small allocations stay, and grow by half.
  CHECK(bytes_after({1, 2000, 1000, 4}) == 6011);
}

TEST_CASE("a long row is totalled in double where no grid can be cooperative", "[contexts]") {
  for (const bool says_so : {true, false}) {
    card model = h100;
    model.has_cooperative_launch = !says_so;
    simulated_machine machine(model);
    machine.contexts[0].withheld_multiprocessors = 100;
    const detail::row_geometry plan = simulated_row_loss().run(device_executor<>{}, 1, 1 << 28);
    CHECK(plan.kind == detail::team_kind::interleaved);
    CHECK(plan.lanes() == 256);
    CHECK(machine.refused_launches == (says_so ? 0 : 1));
  }
}

TEST_CASE("after a reset, executors run, and leave alone what has taken their old memory's place",
          "[contexts]") {
  simulated_machine machine(h100);
  const simulated_row_loss loss;
  const device_executor<> kept;
  std::optional<device_executor<>> dropped(std::in_place);
  run_long_rows(loss, kept);

  for (const bool is_first_call : {true, false}) {
    machine.reset_device();
    if (is_first_call) run_long_rows(loss, kept);
    void* users[2] = {};
    for (void*& block : users) cudaMalloc(&block, 1);
    const auto owned = [&](void* block) {
      return machine.memory.at(reinterpret_cast<std::uintptr_t>(block)).id;
    };
    const auto ids = std::pair{owned(users[0]), owned(users[1])};

    dropped.reset();
    run_long_rows(loss, device_executor<>{});
    run_long_rows(loss, kept);
    CHECK(machine.memory.size() > 2);  // The user's two, and a new workspace.
    CHECK(std::pair{owned(users[0]), owned(users[1])} == ids);
  }
}

TEST_CASE("a call stays in a context that the driver made, and starts no primary one", "[contexts]") {
  simulated_machine machine(h100);
  const simulated_row_loss loss;
  for (int turn = 0; turn < 2; ++turn) {
    machine.stack = {&machine.add_context(1, h100.multiprocessors)};
    run_long_rows(loss, device_executor<>{});
    CHECK(machine.launches[0].context == &machine.contexts.back());
  }
  CHECK(machine.contexts[0].id == 0);
  CHECK(machine.contexts[1].id == 0);
}

TEST_CASE("work on GPU 1 leaves the thread as it was, and makes no context on GPU 0", "[contexts]") {
  simulated_machine machine(h100);
  const simulated_row_loss loss;
  cudaSetDevice(1);
  std::optional<device_executor<>> gpu(std::in_place);

  CUctx_st* const foreign = &machine.add_context(0, h100.multiprocessors);
  machine.chosen_device = 0;
  for (const auto& stack : {std::vector{foreign}, std::vector<CUctx_st*>{}}) {
    machine.stack = stack;
    run_long_rows(loss, *gpu);
    CHECK(machine.launches[0].context == &machine.contexts[1]);
    CHECK(machine.stack == stack);
  }
  gpu.reset();
  CHECK(machine.memory.empty());
  CHECK(machine.chosen_device == 0);
  CHECK(machine.contexts[0].id == 0);
}

}  // namespace
}  // namespace lossfold::test

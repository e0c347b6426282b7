//! Hierarchical matrices on a GPU, for hierarchical.py.
#include <lossfold/hierarchical.cuh>
#include <optional>

#include "bridge.cuh"
#include "hierarchical.hpp"

namespace {

//! Each operator has a new one, so that the workspace is that operator's alone.
std::optional<lf::device_executor<>> own_executor;

}  // namespace

extern "C" {

void build_hierarchical(const float* points, lf::index_t size, double* settings) {
  bench::hold_hierarchical(own_executor.emplace(), points, size, settings);
}

//! Returns the bytes of workspace.
lf::index_t multiply_hierarchical(float* product, const float* vector, lf::index_t rows) {
  bench::held_product(product, vector, rows);
  return own_executor ? own_executor->workspace_bytes() : 0;
}
}

//! One operation on a kernel matrix, compiled for the CPU or for a GPU, behind one type-erased interface.
#pragma once

#include <functional>
#include <string>

#include "../include/matrix_call.hpp"
#include "code.hpp"

namespace lossfold::python {

struct matrix_code {
  std::function<matrix_result(const matrix_call&, const placement&)> run;
};

//! Loads the shared library at `path`, and never unloads it.
matrix_code load_host_matrix_code(const std::string& path);

//! GPU kernels are compiled lazily. `compile` has the kernel function's source. `compile_steps` is for the
//! solvers' and trees' steps, which never call that function, so all kernel functions share its results.
//! `slots` is `few_kernel_parameters` or `most_kernel_parameters`.
matrix_code load_device_matrix_code(int device, const device_compiler& compile,
                                    const device_compiler& compile_steps, operation kind, bool in_double,
                                    int slots, bool is_scaled);

}  // namespace lossfold::python

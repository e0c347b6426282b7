//! A compiled call on a kernel matrix, on either side.
#pragma once

#include <functional>
#include <string>

#include "../include/matrix_call.hpp"
#include "code.hpp"

namespace lossfold::python {

struct matrix_code {
  std::function<matrix_result(const matrix_call&, const placement&)> run;
};

//! Of a shared library, which stays loaded.
matrix_code load_host_matrix_code(const std::string& path);

//! `compile` has the kernel's formula. `compile_steps` lacks it, so that all kernels share what it compiles.
//! `slots` is `few_kernel_parameters` or `most_kernel_parameters`.
matrix_code load_device_matrix_code(int device, const device_compiler& compile,
                                    const device_compiler& compile_steps, operation kind, bool in_double,
                                    int slots, bool is_scaled);

}  // namespace lossfold::python

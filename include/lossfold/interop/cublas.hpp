//! The matrix products of heads on a GPU. Include this header and link cuBLAS; the rest of the library needs
//! neither.
#pragma once

#include <cublas_v2.h>

#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <type_traits>

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/detail/heads/blas.hpp>
#include <lossfold/device_executor.hpp>
#include <lossfold/heads.hpp>

namespace lossfold {

//! A call into cuBLAS failed.
class cublas_error : public std::runtime_error {
 public:
  explicit cublas_error(cublasStatus_t code)
      : std::runtime_error(std::string("lossfold: cuBLAS failed: ") + cublasGetStatusString(code)),
        code_(code) {}

  [[nodiscard]] cublasStatus_t code() const noexcept { return code_; }

 private:
  cublasStatus_t code_;
};

//! A model of the products concept (heads.hpp). It owns a cuBLAS handle, which its copies share. Making one
//! takes milliseconds and cannot be captured, so make one for each executor and keep it.
class cublas {
 public:
  static constexpr bool on_device = true;
  static constexpr bool takes_16_bits = true;
  static constexpr index_t alignment = 8;

  //! For calls on the executor's GPU. Throws `cublas_error` if cuBLAS cannot start.
  template <class Backend>
  explicit cublas(const device_executor<Backend>& executor)
      : device_(executor.device()), state_(std::make_shared<state>()) {
    const auto context = open_context(executor);
    cublasHandle_t made = nullptr;
    check(cublasCreate(&made));
    state_->handle.reset(made);
  }

  //! For settings such as `cublasSetMathMode`. Each product sets the handle's stream.
  [[nodiscard]] cublasHandle_t handle() const { return state_->handle.get(); }

  template <class Backend, class Sum, class T>
  void operator()(const device_executor<Backend>& executor, const strided_view<Sum>& result,
                  const strided_view<const T>& a, const strided_view<const T>& b, bool adds) const {
    if (executor.device() != device_)
      detail::reject("this cublas is for GPU ", device_, ", but the executor runs on GPU ",
                     executor.device());
    const detail::blas_matrix left(a);
    const detail::blas_matrix right(b);
    const Sum one = 1;
    const Sum kept = adds ? 1 : 0;
    const std::scoped_lock lock(state_->mutex);
    check(cublasSetStream(handle(), executor.stream()));
    // cuBLAS is column-major, so it computes the transpose: b^T a^T.
    check(cublasGemmEx(handle(), right.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
                       left.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N, right.columns, left.rows, left.columns,
                       &one, b.data, type_of<T>(), right.pitch, a.data, type_of<T>(), left.pitch, &kept,
                       result.data, type_of<Sum>(), detail::blas_matrix(result).pitch,
                       std::is_same_v<Sum, double> ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
                       CUBLAS_GEMM_DEFAULT));
  }

 private:
  struct state {
    std::unique_ptr<cublasContext, decltype(&cublasDestroy)> handle{nullptr, cublasDestroy};
    std::mutex mutex;
  };

  static void check(cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS) throw cublas_error(status);
  }

  template <class T>
  static constexpr cudaDataType_t type_of() {
    if (std::is_same_v<T, float16>) return CUDA_R_16F;
    if (std::is_same_v<T, bfloat16>) return CUDA_R_16BF;
    return std::is_same_v<T, float> ? CUDA_R_32F : CUDA_R_64F;
  }

  int device_;
  std::shared_ptr<state> state_;
};

}  // namespace lossfold

LOSSFOLD_END_HEADER

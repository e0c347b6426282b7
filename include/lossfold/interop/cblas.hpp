//! The matrix products of heads on the CPU. Include this header and link a CBLAS, such as OpenBLAS; the rest
//! of the library needs neither.
#pragma once

#include <cblas.h>

#include <type_traits>

#include <lossfold/config.hpp>

LOSSFOLD_BEGIN_HEADER

#include <lossfold/detail/heads/blas.hpp>
#include <lossfold/heads.hpp>
#include <lossfold/host_executor.hpp>

namespace lossfold {

//! A model of the products concept (heads.hpp). The BLAS chooses its own threads.
struct cblas {
  static constexpr bool on_device = false;
  static constexpr bool takes_16_bits = false;
  static constexpr index_t alignment = 1;

  template <class T>
  void operator()(const host_executor& /*executor*/, const strided_view<T>& result,
                  const strided_view<const T>& a, const strided_view<const T>& b, bool adds) const {
    const detail::blas_matrix left(a);
    const detail::blas_matrix right(b);
    const auto call = [&](auto gemm) {
      gemm(CblasRowMajor, left.is_transposed ? CblasTrans : CblasNoTrans,
           right.is_transposed ? CblasTrans : CblasNoTrans, left.rows, right.columns, left.columns, 1, a.data,
           left.pitch, b.data, right.pitch, adds ? 1 : 0, result.data, detail::blas_matrix(result).pitch);
    };
    if constexpr (std::is_same_v<T, double>) {
      call(cblas_dgemm);
    } else {
      call(cblas_sgemm);
    }
  }
};

}  // namespace lossfold

LOSSFOLD_END_HEADER

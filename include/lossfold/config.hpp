//! The version, `LOSSFOLD_HD`, `index_t` and `max_rank`, and the internal macros and helpers that let one
//! header serve nvcc, NVRTC and a plain C++17 compiler.
#pragma once

// NOLINTBEGIN(*-macro-to-enum, *-macro-usage): they are for `#if`. CMake reads the version from here.
#define LOSSFOLD_VERSION_MAJOR 0
#define LOSSFOLD_VERSION_MINOR 3
#define LOSSFOLD_VERSION_PATCH 0

//! The version as one number, such as 10203 for 1.2.3.
#define LOSSFOLD_VERSION \
  (LOSSFOLD_VERSION_MAJOR * 10000 + LOSSFOLD_VERSION_MINOR * 100 + LOSSFOLD_VERSION_PATCH)
// NOLINTEND(*-macro-to-enum, *-macro-usage)

// `stl` is `cuda::std`, which device code and NVRTC can use. Without the CUDA Toolkit it is `std`.
#if __has_include(<cuda/std/type_traits>)
#include <cuda/std/cstddef>
#include <cuda/std/cstdint>
#include <cuda/std/limits>
#include <cuda/std/type_traits>
#if __has_include(<cuda/std/__utility/integer_sequence.h>)  // The rest of <utility> is slow to parse.
#include <cuda/std/__utility/integer_sequence.h>
#else
#include <cuda/std/utility>
#endif
namespace lossfold::detail {
namespace stl = cuda::std;
}  // namespace lossfold::detail
#else
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>
namespace lossfold::detail {
namespace stl = std;
}  // namespace lossfold::detail
#endif

#if !defined(__CUDACC_RTC__)
#include <cstring>
#endif

#if defined(__CUDACC__)
//! Marks a function as `__host__ __device__` and always inlined. Put it on a functor's call operator, and on
//! every function that the operator calls. It also compiles without nvcc.
#define LOSSFOLD_HD __host__ __device__ __forceinline__
#elif defined(__GNUC__) && !defined(__SANITIZE_ADDRESS__)  // Inlining ASan's checks is slow.
#define LOSSFOLD_HD inline __attribute__((always_inline))
#else
#define LOSSFOLD_HD inline
#endif

// When device code calls a host function, nvcc only warns, and the kernel then computes nothing. This makes
// the warning an error from here on, in the user's code too, unless LOSSFOLD_ALLOW_HOST_CALLS is defined.
#if defined(__NVCC__) && !defined(__CUDACC_RTC__) && !defined(LOSSFOLD_ALLOW_HOST_CALLS)
#pragma nv_diag_error 20011, 20013
#endif

// The macros below are internal.

#define LOSSFOLD_DEVICE __device__ __forceinline__

#if defined(__CUDA_ARCH__)
#define LOSSFOLD_UNROLL _Pragma("unroll")
#define LOSSFOLD_NO_UNROLL _Pragma("unroll 1")
#else
// A host compiler vectorizes a loop only if the loops inside it are unrolled. More than 15 slows the build.
#if defined(__GNUC__) && !defined(__SANITIZE_ADDRESS__)
#define LOSSFOLD_UNROLL _Pragma("GCC unroll 15")
#else
#define LOSSFOLD_UNROLL
#endif
#define LOSSFOLD_NO_UNROLL
#endif

// Precedes a LOSSFOLD_HD template that calls host-only or device-only code, depending on its arguments. It
// turns off nvcc's execution-space checks, so it must reach a user's code through user_code.hpp.
#if defined(__NVCC__)
#define LOSSFOLD_CALLS_EITHER_SIDE _Pragma("nv_exec_check_disable")
#else
#define LOSSFOLD_CALLS_EITHER_SIDE
#endif

// Hidden visibility, for every function between a public call and a kernel launch. Without it the dynamic
// linker could send one shared library's call to another's kernels, which may be built for other GPUs.
#if defined(__GNUC__) && !defined(_WIN32)
#if defined(__NVCC__)
#pragma nv_diag_suppress 1675  // nvcc does not know "GCC unroll", but passes it on.
#pragma nv_diag_suppress 1407  // The attribute is harmless on templates of types in unnamed namespaces.
#endif
#define LOSSFOLD_LOCAL __attribute__((visibility("hidden")))
#else
#define LOSSFOLD_LOCAL
#endif

// Keeps a rarely run function out of line in a kernel, which would hold many copies of it. On the host it
// stays inline, so that loops vectorize.
#if defined(__CUDA_ARCH__)
#define LOSSFOLD_COLD __host__ __device__ inline __attribute__((noinline, pure))
#else
#define LOSSFOLD_COLD LOSSFOLD_HD
#endif

// Precedes a statement that calls a functor. Clang would not inline a long one, nor then vectorize the loop.
#if defined(__clang__) && __clang_major__ >= 15 && !defined(__CUDACC__) && defined(__OPTIMIZE__)
#define LOSSFOLD_INLINE_CALLS [[clang::always_inline]]
#else
#define LOSSFOLD_INLINE_CALLS
#endif

// Marks a lambda that holds a row's sweeps. Unless it is inlined, its duals' flags are not constants.
#if defined(__GNUC__) && !defined(__CUDACC__) && defined(__OPTIMIZE__) && !defined(__SANITIZE_ADDRESS__)
#define LOSSFOLD_INLINE_LAMBDA __attribute__((always_inline))
#else
#define LOSSFOLD_INLINE_LAMBDA
#endif

// For host code that checks and plans a call. Inlining it at each use would add seconds to each file's build.
// `LOSSFOLD_SELDOM_RUN` also optimizes for size, which compiles faster. Call such a function only in a rare
// branch, since the compiler takes all code that must reach it to be cold too, even the user's.
#if defined(__GNUC__)
#define LOSSFOLD_OUT_OF_LINE __attribute__((noinline))
#define LOSSFOLD_SELDOM_RUN __attribute__((noinline, cold))
#else
#define LOSSFOLD_OUT_OF_LINE
#define LOSSFOLD_SELDOM_RUN
#endif

// Every public header puts its contents between these two macros. They silence the warnings beyond -Wall and
// -Wextra that numerical code triggers on purpose, so that a program can still enable them for its own code.
#if defined(__GNUC__) && !defined(__CUDACC_RTC__)
#define LOSSFOLD_PRAGMA(text) _Pragma(#text)
#define LOSSFOLD_IGNORE(warning) LOSSFOLD_PRAGMA(GCC diagnostic ignored warning)
// clang-format off
#define LOSSFOLD_BEGIN_HEADER \
  _Pragma("GCC diagnostic push") \
  LOSSFOLD_IGNORE("-Wpragmas") LOSSFOLD_IGNORE("-Wunknown-warning-option") \
  LOSSFOLD_IGNORE("-Wconversion") LOSSFOLD_IGNORE("-Wsign-conversion") \
  LOSSFOLD_IGNORE("-Wfloat-conversion") LOSSFOLD_IGNORE("-Warith-conversion") \
  LOSSFOLD_IGNORE("-Wdouble-promotion") LOSSFOLD_IGNORE("-Wfloat-equal") \
  LOSSFOLD_IGNORE("-Wshadow") LOSSFOLD_IGNORE("-Wshadow-all") \
  LOSSFOLD_IGNORE("-Wold-style-cast") LOSSFOLD_IGNORE("-Wuseless-cast") \
  LOSSFOLD_IGNORE("-Wcast-qual") LOSSFOLD_IGNORE("-Wcast-align") \
  LOSSFOLD_IGNORE("-Wduplicated-branches") LOSSFOLD_IGNORE("-Wnull-dereference") \
  LOSSFOLD_IGNORE("-Weffc++") LOSSFOLD_IGNORE("-Wnoexcept") \
  LOSSFOLD_IGNORE("-Wpadded") LOSSFOLD_IGNORE("-Wnrvo") \
  LOSSFOLD_IGNORE("-Wswitch-default") LOSSFOLD_IGNORE("-Wswitch-enum") \
  LOSSFOLD_IGNORE("-Wctad-maybe-unsupported") LOSSFOLD_IGNORE("-Wreserved-identifier") \
  LOSSFOLD_IGNORE("-Wunsafe-buffer-usage") LOSSFOLD_IGNORE("-Wunique-object-duplication") \
  LOSSFOLD_IGNORE("-Wweak-vtables") LOSSFOLD_IGNORE("-Wexit-time-destructors")
// clang-format on
#define LOSSFOLD_END_HEADER _Pragma("GCC diagnostic pop")
#else
#define LOSSFOLD_BEGIN_HEADER
#define LOSSFOLD_END_HEADER
#endif

LOSSFOLD_BEGIN_HEADER

namespace lossfold {

//! The type of sizes, strides and offsets, which count elements and not bytes.
using index_t = detail::stl::int64_t;

//! The most axes that a view may have.
inline constexpr int max_rank = 8;

namespace detail {

template <int... Is>
using indices = stl::integer_sequence<int, Is...>;

template <int N>
using make_indices = stl::make_integer_sequence<int, N>;

template <class...>
inline constexpr bool dependent_false = false;

template <class Void, template <class...> class Expression, class... Args>
inline constexpr bool is_detected = false;
template <template <class...> class Expression, class... Args>
inline constexpr bool is_detected<stl::void_t<Expression<Args...>>, Expression, Args...> = true;

//! Whether `Expression<Args...>` is well-formed.
template <template <class...> class Expression, class... Args>
inline constexpr bool compiles = is_detected<void, Expression, Args...>;

//! Whether `T` is `Template<...>`.
template <template <class...> class Template, class T>
inline constexpr bool is_instance_of = false;
template <template <class...> class Template, class... Args>
inline constexpr bool is_instance_of<Template, Template<Args...>> = true;

LOSSFOLD_HD constexpr index_t ceil_div(index_t a, index_t b) { return a / b + (a % b != 0 ? 1 : 0); }
LOSSFOLD_HD constexpr index_t least(index_t a, index_t b) { return a < b ? a : b; }

//! Returns `index % extent` and leaves the quotient in `index`. It skips the slow 64-bit division where
//! that is trivial, as it usually is.
LOSSFOLD_HD index_t take_digit(index_t& index, index_t extent) {
  const index_t whole = index;
  index = whole < extent ? 0 : (extent == 1 ? whole : whole / extent);
  return whole - index * extent;
}

//! As C++20's `std::bit_cast`.
template <class To, class From>
LOSSFOLD_HD To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), static_cast<const void*>(&from), sizeof(To));
  return to;
}

}  // namespace detail
}  // namespace lossfold

LOSSFOLD_END_HEADER

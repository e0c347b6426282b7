//! Makes the compiler vectorize the host's inner loops, and picks their AVX2 version at run time.
#pragma once

#include <cstdint>

#include <lossfold/config.hpp>

// Keeps a function with loops out of line, and hides its body from its callers. GCC 12 may address a loop's
// arrays from a null base, take that for a crash, and then drop the call as having no effect.
#if defined(__GNUC__) && !defined(__clang__)
#define LOSSFOLD_OPAQUE __attribute__((noipa))
#else
#define LOSSFOLD_OPAQUE LOSSFOLD_OUT_OF_LINE
#endif

// GCC vectorizes a loop only if it has no branch. These options keep GCC from sinking work into branches, and
// let it evaluate both sides of a `?:`. None of them changes a result.
#if defined(__SANITIZE_ADDRESS__)
// ASan's loops cannot be vectorized, and trying takes minutes.
#define LOSSFOLD_VECTORIZE LOSSFOLD_OUT_OF_LINE
#elif defined(__GNUC__) && !defined(__clang__) && defined(__OPTIMIZE__)
#define LOSSFOLD_VECTORIZE \
  LOSSFOLD_OPAQUE __attribute__((flatten, optimize("O3", "no-trapping-math", "no-tree-sink")))
#elif defined(__GNUC__)
#define LOSSFOLD_VECTORIZE LOSSFOLD_OUT_OF_LINE __attribute__((flatten))
#else
#define LOSSFOLD_VECTORIZE
#endif

// Marks each function and lambda between `run_vectorized` and a loop. One that is not inlined would be
// compiled for the baseline CPU, and Clang's `flatten` inlines only one level of calls.
#if defined(__clang__) && defined(__OPTIMIZE__)
#define LOSSFOLD_IN_LOOP __attribute__((always_inline))
#else
#define LOSSFOLD_IN_LOOP
#endif

// Marks a host function that must be inlined for its loop to be vectorized, however long it is.
#if defined(__GNUC__) && defined(__OPTIMIZE__) && !defined(__SANITIZE_ADDRESS__)
#define LOSSFOLD_IN_LANE __attribute__((always_inline))
#else
#define LOSSFOLD_IN_LANE
#endif

#if defined(__GNUC__) && !defined(__clang__)
#define LOSSFOLD_INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#else
#define LOSSFOLD_INDEPENDENT_ITERATIONS
#endif

// Precedes a loop that is only one or two vectors long. Otherwise GCC unrolls it completely, and then
// vectorizes the outer loop instead.
#if defined(__GNUC__) && !defined(__clang__)
#define LOSSFOLD_SPAN_LOOP _Pragma("GCC unroll 2")
#else
#define LOSSFOLD_SPAN_LOOP
#endif

// Precedes a loop that calls a functor. The math functions are faster at AVX-512's full width, which Clang
// uses only if the loop asks for it. Clang then warns if the functor cannot be vectorized, which is harmless.
// So such loops stand between the BEGIN and END macros, which silence that warning.
#if defined(__clang__) && defined(__AVX512F__)
#define LOSSFOLD_FUNCTOR_LOOP _Pragma("clang loop vectorize_width(16)")
#else
#define LOSSFOLD_FUNCTOR_LOOP LOSSFOLD_INDEPENDENT_ITERATIONS
#endif
#if defined(__clang__)
#define LOSSFOLD_BEGIN_FUNCTOR_LOOPS \
  _Pragma("clang diagnostic push") _Pragma("clang diagnostic ignored \"-Wpass-failed\"")
#define LOSSFOLD_END_FUNCTOR_LOOPS _Pragma("clang diagnostic pop")
#else
#define LOSSFOLD_BEGIN_FUNCTOR_LOOPS
#define LOSSFOLD_END_FUNCTOR_LOOPS
#endif

// Each precedes a loop over whole vectors. The first takes one vector in each step: a wider step would leave
// a short row to scalar code. The second is for a loop of 16 items, and unrolls it after it is vectorized, so
// that what is the same for each pass of the loop around it is computed once.
#if defined(__clang__)
#define LOSSFOLD_PADDED_LOOP LOSSFOLD_FUNCTOR_LOOP _Pragma("clang loop interleave_count(1) unroll(disable)")
#define LOSSFOLD_ONE_SPAN_LOOP _Pragma("clang loop vectorize_width(16) interleave_count(1) unroll(disable)")
#else
#define LOSSFOLD_PADDED_LOOP LOSSFOLD_FUNCTOR_LOOP
#define LOSSFOLD_ONE_SPAN_LOOP LOSSFOLD_FUNCTOR_LOOP LOSSFOLD_SPAN_LOOP
#endif

namespace lossfold::detail {

//! Prefetches a cache line. Any address is safe.
inline void prefetch([[maybe_unused]] std::uintptr_t address) {
#if defined(__GNUC__)
  __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
#endif
}

// Clang reports a loop at the function that it ends up in. So these are never inlined into a caller.
LOSSFOLD_BEGIN_FUNCTOR_LOOPS
#if defined(__x86_64__) && defined(__GNUC__) && !(defined(__AVX2__) && defined(__FMA__))

template <class Loops, class... Outputs>
__attribute__((target("avx2,fma"))) LOSSFOLD_VECTORIZE void run_with_avx2(const Loops& loops,
                                                                          Outputs& __restrict... outputs) {
  loops(outputs...);
}

template <class Loops, class... Outputs>
LOSSFOLD_OPAQUE void run_without_avx2(const Loops& loops, Outputs& __restrict... outputs) {
  loops(outputs...);
}

//! Calls `loops(outputs...)`, with everything that it calls inlined and compiled for this CPU. The loops must
//! not reach the `outputs` in any other way, so the compiler need not read anything again after a write to
//! them.
template <class Loops, class... Outputs>
void run_vectorized(const Loops& loops, Outputs& __restrict... outputs) {
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return run_with_avx2(loops, outputs...);
  run_without_avx2(loops, outputs...);
}

#else

template <class Loops, class... Outputs>
#if defined(__AVX512F__) && defined(__clang__)
__attribute__((min_vector_width(512)))
#elif defined(__AVX512F__)
__attribute__((target("prefer-vector-width=512")))
#endif
LOSSFOLD_VECTORIZE void run_vectorized(const Loops& loops, Outputs& __restrict... outputs) {
  loops(outputs...);
}

#endif
LOSSFOLD_END_FUNCTOR_LOOPS

}  // namespace lossfold::detail

#undef LOSSFOLD_VECTORIZE

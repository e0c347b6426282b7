//! The check of a condition in a user's kernel, where there is no way to throw.
#pragma once

#if !defined(__CUDACC_RTC__)
#include <cstdio>
#endif

//! Unless `condition` holds, prints the literal `message` and ends the kernel with an error. It is a macro
//! since any argument of `printf` would give the kernel a stack frame.
#define LOSSFOLD_REQUIRE(condition, message) \
  ((condition) ? void() : (static_cast<void>(printf("lossfold: " message "\n")), __trap()))

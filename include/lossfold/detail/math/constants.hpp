//! Mathematical constants, which C++17 lacks.
#pragma once

// NOLINTBEGIN(modernize-use-std-numbers)
namespace lossfold::detail {

inline constexpr double pi = 3.14159265358979324;
inline constexpr double ln_2 = 0.69314718055994531;
inline constexpr double half_log_two_pi = 0.91893853320467274;

}  // namespace lossfold::detail
// NOLINTEND(modernize-use-std-numbers)

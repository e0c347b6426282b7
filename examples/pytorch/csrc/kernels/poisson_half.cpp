// The default Poisson loss of half-precision input. Autocast leaves the target in float.
#include "../poisson.hpp"

namespace package {

const bool added = add_tuned_poisson<__half, __half>() && add_tuned_poisson<__half, float>();

}  // namespace package

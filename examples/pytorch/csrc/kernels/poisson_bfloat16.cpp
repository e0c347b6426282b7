// The default Poisson loss of bfloat16 input. Autocast leaves the target in float.
#include "../poisson.hpp"

namespace package {

const bool added =
    add_tuned_poisson<__nv_bfloat16, __nv_bfloat16>() && add_tuned_poisson<__nv_bfloat16, float>();

}  // namespace package

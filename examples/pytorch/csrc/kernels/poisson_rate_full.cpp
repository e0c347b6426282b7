// log_input=False and full=True, in float.
#include "../poisson.hpp"

namespace package {

const bool added = add_tuned_poisson<float, float, lf::link::identity, lf::constant::stirling>();

}  // namespace package

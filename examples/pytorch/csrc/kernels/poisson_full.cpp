// full=True, in float.
#include "../poisson.hpp"

namespace package {

const bool added = add_tuned_poisson<float, float, lf::link::log, lf::constant::stirling>();

}  // namespace package

// log_input=False, in float.
#include "../poisson.hpp"

namespace package {

const bool added = add_tuned_poisson<float, float, lf::link::identity>();

}  // namespace package

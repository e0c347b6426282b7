// The default Poisson loss in float and in double.
#include "../poisson.hpp"

namespace package {

const bool added = add_tuned_poisson<float, float>() && add_tuned_poisson<double, double>();

}  // namespace package

// The Poisson-multinomial loss in float.
#include "../multinomial.hpp"

namespace package {

const bool added = add_multinomial<float, lf::link::log>() && add_multinomial<float, lf::link::identity>() &&
                   add_multinomial<float, lf::link::softplus>();

}  // namespace package

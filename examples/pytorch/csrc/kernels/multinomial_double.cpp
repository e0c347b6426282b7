// The Poisson-multinomial loss in double.
#include "../multinomial.hpp"

namespace package {

const bool added = add_multinomial<double, lf::link::log>() &&
                   add_multinomial<double, lf::link::identity>() &&
                   add_multinomial<double, lf::link::softplus>();

}  // namespace package

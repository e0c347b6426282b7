#include "functor.hpp"

#include <functional>
#include <map>

#include <lossfold/losses.hpp>
#include <lossfold/rows.hpp>

namespace lossfold::python {
namespace {

using numbers = std::vector<double>;

template <class F>
record from_number(const numbers& given) {
  return record::of(F(given.at(0)));
}

//! A traced function's only member.
record array_of(const numbers& given) {
  record items = record::of(detail::option_value(given.front()));
  for (std::size_t i = 1; i < given.size(); ++i)
    items = items.then(record::of(detail::option_value(given[i])));
  return items;
}

//! By the name of the type, without its template arguments: they do not change the members.
const std::map<std::string, record (*)(const numbers&)>& constructors() {
  static const std::map<std::string, record (*)(const numbers&)> table{
      {"bce_with_logits", from_number<bce_with_logits>},
      {"cosine_distance", from_number<cosine_distance>},
      {"forward_kl", from_number<forward_kl>},
      {"huber", from_number<huber>},
      {"jensen_shannon", from_number<jensen_shannon>},
      {"pearson_distance", from_number<pearson_distance>},
      {"poisson_nll", from_number<poisson_nll<>>},
      {"quantile", from_number<quantile>},
      {"reverse_kl", from_number<reverse_kl>},
      {"smooth_l1", from_number<smooth_l1>},
      {"tweedie_deviance", from_number<tweedie_deviance<>>},
      {"gaussian_nll",
       [](const numbers& given) { return record::of(gaussian_nll(given.at(0), given.at(1) != 0)); }},
      {"cross_entropy",
       [](const numbers& given) {
         return record::of(
             cross_entropy(cross_entropy_options{given.at(0), given.at(1), given.at(2), given.at(3)}));
       }},
      {"detail::profile_loss", [](const numbers& given) {
         const poisson_multinomial<> loss(0, given.at(0), given.at(1));
         return record::of((given.at(2) != 0 ? loss.per_position() : loss).of_row);
       }}};
  return table;
}

}  // namespace

record construct(const std::string& type, const numbers& parameters) {
  if (parameters.empty()) return record::of(mse{});
  if (type.rfind("traced_loss", 0) == 0) return array_of(parameters);
  const auto found = constructors().find(type.substr(0, type.find('<')));
  if (found == constructors().end()) detail::reject(type, " takes no parameters");
  return found->second(parameters);
}

}  // namespace lossfold::python

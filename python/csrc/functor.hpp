//! Writes the bytes of a functor whose type only the compiled kernel knows.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "../include/functor_layout.hpp"

namespace lossfold::python {

using option_list = std::vector<double>;

template <class T>
std::string bytes_of(const T& object) {
  static_assert(std::is_trivially_copyable_v<T>);
  return std::is_empty_v<T> ? std::string() : std::string(reinterpret_cast<const char*>(&object), sizeof(T));
}

//! Makes a loss from its options. Only a loss whose constructor does not take them as they are needs more.
template <class Loss>
struct from_options {
  template <class... Options>
  static Loss make(Options... options) {
    return Loss(options...);
  }
};

template <>
struct from_options<cross_entropy<true>> {
  static auto make(double smoothing, double scale, double cap, double z_loss) {
    return cross_entropy(cross_entropy_options{smoothing, scale, cap, z_loss});
  }
};

template <link Link>
struct from_options<detail::profile_loss<Link>> {
  static auto make(double total_weight, double eps, double per_position) {
    const poisson_multinomial<Link> loss(0, total_weight, eps);
    return (per_position != 0 ? loss.per_position() : loss).of_row;
  }
};

template <class Loss, int... Is>
std::string construct_from(const option_list& options, detail::indices<Is...> /*positions*/) {
  if (options.size() != sizeof...(Is))
    detail::reject("this loss takes ", sizeof...(Is), " options, not ", options.size());
  return bytes_of(from_options<Loss>::make(options[Is]...));
}

//! The bytes of a library loss with `Options` options, which its constructor checks.
template <class Loss, int Options>
std::string construct(const option_list& options) {
  return construct_from<Loss>(options, detail::make_indices<Options>{});
}

using constructor_table = std::map<std::string, std::string (*)(const option_list&)>;

//! `construct` for each library loss, by its C++ type. The build generates the definition from the Python
//! package's `library_functor`s.
constructor_table library_constructors();

//! The bytes of a traced loss, whose only member is an array of its options.
std::string option_values(const option_list& options);

//! What a call's functor holds at run time.
struct functor_state {
  std::string loss;  //!< The bytes of the loss inside the adaptors; none if it is an empty type.
  std::optional<int> axis;
  std::optional<index_t> ignore_index;
  bool ignore_nan;
  std::vector<int> by;  //!< The one or two operands of a partial derivative.
};

std::vector<std::byte> write_functor(const functor_layout& layout, const functor_state& state);

}  // namespace lossfold::python

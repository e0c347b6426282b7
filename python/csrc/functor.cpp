#include "functor.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace lossfold::python {

std::string option_values(const option_list& options) {
  std::string bytes;
  for (const double option : options) bytes += bytes_of(detail::option_value(option));
  return bytes;
}

std::vector<std::byte> write_functor(const functor_layout& layout, const functor_state& state) {
  // Even an empty type has one byte.
  if (std::max<std::size_t>(state.loss.size(), 1) != static_cast<std::size_t>(layout.loss_bytes))
    detail::reject("the kernel's loss has ", layout.loss_bytes, " bytes, not ", state.loss.size());
  std::vector<std::byte> functor(layout.bytes);
  const auto write = [&](int offset, const std::string& bytes) {
    std::memcpy(&functor.at(offset), bytes.data(), bytes.size());
  };
  write(layout.loss, state.loss);
  if (layout.axis >= 0) write(layout.axis, bytes_of(state.axis.value_or(-1)));
  if (state.ignore_index)
    write(layout.ignoring_target, bytes_of(detail::ignoring_target(*state.ignore_index)));
  if (layout.ignores_nan >= 0) write(layout.ignores_nan, bytes_of(state.ignore_nan));
  if (layout.by >= 0)
    write(layout.by, bytes_of(std::array{state.by.at(0), state.by.size() > 1 ? state.by[1] : -1}));
  return functor;
}

}  // namespace lossfold::python

//! The package's kernels, by loss. Each file under kernels/ adds its own when the module loads.
#pragma once

#include <map>
#include <string>
#include <tuple>

#include "options.hpp"

namespace package {

//! The loss's name, link and constant, and whether the kernels run on a GPU.
using loss_key = std::tuple<std::string, lf::link, lf::constant, bool>;

inline std::map<loss_key, kernel_table>& registry() {
  static std::map<loss_key, kernel_table> tables;
  return tables;
}

//! Returns a value, so that it can initialise a variable.
inline bool add_kernels(const std::string& name, const kernel_table& kernels, lf::link link = lf::link::log,
                        lf::constant constant = lf::constant::none) {
  for (const auto& kernel : kernels) registry()[{name, link, constant, kernel.on_device}].push_back(kernel);
  return true;
}

}  // namespace package

//! Compiles the library's kernels with NVRTC. It needs no GPU.
#pragma once

#include <nvrtc.h>

#include <cstddef>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace example {

struct compiled_program {
  std::string cubin;
  std::vector<std::string> symbols;  //!< The mangled name for each name expression.
};

//! Compiles `source` for an architecture such as 90, and instantiates the name expressions `names`.
//! The source can include `user_text` as "user.hpp". Throws with the compiler's messages.
inline compiled_program compile(const std::string& source, const std::vector<std::string>& names,
                                int architecture, const std::string& user_text = "") {
  const auto check = [](nvrtcResult status) {
    if (status != NVRTC_SUCCESS) throw std::runtime_error(nvrtcGetErrorString(status));
  };
  const char* const header = user_text.c_str();
  const char* const header_name = "user.hpp";
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "program.cu", 1, &header, &header_name));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program, nvrtcDestroyProgram);
  for (const std::string& name : names) check(nvrtcAddNameExpression(program, name.c_str()));

  std::vector<std::string> flags{"-std=c++17", "-default-device", "-arch=sm_" + std::to_string(architecture)};
  std::istringstream folders(LOSSFOLD_INCLUDE_PATH);  // lossfold's and the toolkit's, from the build.
  for (std::string folder; std::getline(folders, folder, ':');) flags.push_back("-I" + folder);
  std::vector<const char*> options;
  options.reserve(flags.size());
  for (const std::string& flag : flags) options.push_back(flag.c_str());

  std::size_t size = 0;
  if (nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data()) != NVRTC_SUCCESS) {
    check(nvrtcGetProgramLogSize(program, &size));
    std::string log(size, '\0');
    check(nvrtcGetProgramLog(program, log.data()));
    throw std::runtime_error(log);
  }

  check(nvrtcGetCUBINSize(program, &size));
  compiled_program compiled{std::string(size, '\0'), {}};
  check(nvrtcGetCUBIN(program, compiled.cubin.data()));
  for (const std::string& name : names) {
    const char* symbol = nullptr;
    check(nvrtcGetLoweredName(program, name.c_str(), &symbol));
    compiled.symbols.emplace_back(symbol);
  }
  return compiled;
}

}  // namespace example

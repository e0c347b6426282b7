"""Compiles custom losses into shared libraries, which a folder on disk keeps for every process."""

import fcntl
import functools
import hashlib
import os
import platform
import sys
import tempfile
from pathlib import Path
from string import Template

from . import _toolchain

_PACKAGE = Path(__file__).parent

_SOURCE = Template("""\
#include "options.hpp"

namespace lossfold::expression {
namespace {

struct custom_loss {
  template <class T>
  LOSSFOLD_HD T operator()($parameters) const {
    return
#line 1 "expression"
$expression
    ;
  }
};

}  // namespace
}  // namespace lossfold::expression

extern "C" __attribute__((visibility("default"))) void lossfold_add_kernels(package::kernel_table* table) {
  constexpr auto make = package::make_default<lossfold::expression::custom_loss>;
  *table = package::float_kernels<make, $arity>();
  for (const auto& kernel : package::double_kernels<make, $arity>()) table->push_back(kernel);
}
""")


def get_include() -> str:
    """The folder of lossfold's C++ headers, for building an extension of your own."""
    return str(_PACKAGE / "include")


def _cache_folder() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("LOSSFOLD_CACHE_DIR") or user_cache / "lossfold").absolute()


@functools.cache
def _headers_digest() -> str:
    headers = sorted([*_PACKAGE.rglob("*.hpp"), *_PACKAGE.rglob("*.cuh")])
    return hashlib.sha256(b"".join(header.read_bytes() for header in headers)).hexdigest()


def library_for(definition: str, on_gpu: bool) -> str:
    """The path of the library for a definition such as "(x, y) exp(x) - y * x". `_C` calls this."""
    names, expression = definition[1:].split(") ", 1)
    arguments = names.split(", ")
    parameters = ", ".join(f"[[maybe_unused]] T {name}" for name in arguments)
    source = _SOURCE.substitute(parameters=parameters, expression=expression, arity=len(arguments))
    architectures = _toolchain.visible_architectures() if on_gpu else []

    identity = repr((source, architectures, platform.machine(), _headers_digest()))
    library = _cache_folder() / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.so"
    if library.exists():
        return str(library)

    library.parent.mkdir(parents=True, exist_ok=True)
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Of the processes that want it at once, one compiles.
        if not library.exists():
            command = _toolchain.device_command(architectures) if on_gpu else _toolchain.host_command()
            print(f"lossfold: compiling {definition} for the {'GPU' if on_gpu else 'CPU'}", file=sys.stderr)
            _build(command, source, library, f"the loss {definition}")
    return str(library)


def _build(command: list[str], source: str, library: Path, what: str) -> None:
    with tempfile.TemporaryDirectory(dir=library.parent) as folder:
        source_file, output = Path(folder, "loss.cpp"), Path(folder, "loss.so")
        source_file.write_text(source, encoding="utf-8")
        _toolchain.run(
            [*command, f"-I{_PACKAGE}", f"-I{get_include()}", "-shared", source_file, "-o", output], what
        )
        output.replace(library)  # Atomic, so nobody loads half a file.

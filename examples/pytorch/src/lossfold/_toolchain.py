"""Compiler commands, shared by the package's build and by custom losses. It imports nothing of lossfold."""

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

_COMMON_FLAGS = ("-std=c++17", "-O3", "-DNDEBUG")
_HOST_FLAGS = ("-fPIC", "-fvisibility=hidden")


class CompileError(RuntimeError):
    """A compiler is missing or failed. The message holds what it printed."""


def _toolkit_roots() -> list[Path]:
    on_path = shutil.which("nvcc")
    roots = [os.environ.get("CUDA_HOME"), on_path and Path(on_path).resolve().parents[1], "/usr/local/cuda"]
    # NVIDIA's wheels have the headers too.
    wheels = importlib.util.find_spec("nvidia")
    roots += [Path(folder, "cu13") for folder in (wheels and wheels.submodule_search_locations) or ()]
    return [Path(root) for root in roots if root]


def find_nvcc() -> Path | None:
    return next((root / "bin/nvcc" for root in _toolkit_roots() if (root / "bin/nvcc").exists()), None)


def _toolkit_includes() -> list[str]:
    for root in _toolkit_roots():
        folders = [root / "include/cccl", root / "include"]
        needed = ("cuda/std/limits", "cuda_fp16.h", "crt/host_defines.h")
        if all(any((folder / header).exists() for folder in folders) for header in needed):
            return [f"-isystem{folder}" for folder in folders]
    raise CompileError(
        "lossfold needs the CUDA Toolkit's headers, even for the CPU. Set CUDA_HOME, or run: "
        "pip install nvidia-cuda-cccl nvidia-cuda-crt nvidia-cuda-runtime"
    )


def cxx() -> list[str]:
    return shlex.split(os.environ.get("CXX", "c++"))


def host_command() -> list[str]:
    """Compiles for any CPU of this architecture."""
    return [*cxx(), *_COMMON_FLAGS, *_HOST_FLAGS, "-fopenmp", *_toolkit_includes()]


def device_command(architectures: Iterable[str]) -> list[str]:
    """Compiles for architectures such as "8.0" or "9.0+PTX"."""
    nvcc = find_nvcc()
    if nvcc is None:
        raise CompileError("lossfold needs nvcc to compile for a GPU. Put it on the PATH, or set CUDA_HOME.")
    command = [str(nvcc), *_COMMON_FLAGS, f"-Xcompiler={','.join(_HOST_FLAGS)}", "-x", "cu"]
    for architecture in architectures:
        match = re.fullmatch(r"(\d+)\.(\d[af]?)(\+PTX)?", architecture)
        if match is None:
            raise CompileError(f"expected a CUDA architecture such as 8.0 or 9.0+PTX, not {architecture!r}")
        number = match[1] + match[2]
        for code in ("sm", "compute") if match[3] else ("sm",):
            command.append(f"-gencode=arch=compute_{number},code={code}_{number}")
    return command


def visible_architectures() -> list[str]:
    import torch

    capabilities = {torch.cuda.get_device_capability(i) for i in range(torch.cuda.device_count())}
    return [f"{major}.{minor}" for major, minor in sorted(capabilities)]


def run(command: Sequence[str | Path], what: str) -> None:
    try:
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    except OSError as error:
        raise CompileError(f"cannot run {command[0]} to compile {what}: {error}") from error
    if done.returncode != 0:
        raise CompileError(f"compiling {what} failed:\n{done.stdout}")

"""Runs the system's C++ compiler for the CPU, and NVRTC for a GPU. The wheel's build uses the former too."""

import functools
import hashlib
import os
import platform
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parents[1]

# The sets of CPU features that the wheel has kernels for, the fastest first. Kernels that compute in double
# are built for the last set only.
_AVX2 = ("avx2", "fma")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
READY_TARGETS = (_AVX512, _AVX2) if platform.machine() == "x86_64" else ((),)
LIBRARY_FLAGS = ("-std=c++17", "-O2", "-DNDEBUG", "-fPIC", "-fvisibility=hidden", "-shared", "-s")
_HOST_FLAGS = (*LIBRARY_FLAGS, "-fopenmp")
_OLDEST_GPU = 75
_OLDEST_NVRTC = (12, 6)
_FIRST_NVRTC_WITH_PCH = (12, 8)
_ONE_AT_A_TIME = threading.Lock()  # NVRTC's compilations share the precompiled headers.


class CompileError(RuntimeError):
    """A compiler is missing or failed. The message holds what it printed."""


def get_include() -> str:
    """The folder of lossfold's C++ headers, for building an extension of your own."""
    return str(PACKAGE / "include")


def _own_includes() -> list[str]:
    return [f"-I{get_include()}", f"-I{PACKAGE / 'python_include'}"]


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def ready_path(source: str, features: Sequence[str]) -> Path:
    """Where the wheel would hold the shared library that was precompiled from this source."""
    return PACKAGE / "ready" / f"{digest(source, *features)}.so"


def _stamp(path: str) -> tuple[str, int, int]:
    """Identifies a program's or a header's version, faster than running or parsing the file would."""
    status = os.stat(path)
    return os.path.realpath(path), status.st_size, status.st_mtime_ns


@functools.cache
def _headers_digest() -> str:
    hashed = hashlib.sha256()
    for root in (get_include(), PACKAGE / "python_include"):
        for folder, _, names in sorted(os.walk(root)):
            for name in sorted(names):
                with open(os.path.join(folder, name), "rb") as header:
                    hashed.update(header.read())
    return hashed.hexdigest()


@functools.cache
def cpu_features() -> list[str]:
    with open("/proc/cpuinfo") as lines:
        return next(
            (line.split(":")[1].split() for line in lines if line.startswith(("flags", "Features"))), []
        )


def cxx() -> list[str]:
    command = shlex.split(os.environ.get("CXX") or "c++")
    if shutil.which(command[0]) is None:
        raise CompileError(
            f"lossfold needs a C++17 compiler for this loss on the CPU, but found no {command[0]!r}. "
            "Install g++, or set CXX."
        )
    return command


def host_identity() -> object:
    """Everything besides its source that a cached CPU kernel depends on."""
    command = cxx()
    programs = [_stamp(found) for word in command if (found := shutil.which(word))]
    return command, programs, _HOST_FLAGS, platform.machine(), cpu_features(), _headers_digest()


def _run_compiler(command: Sequence[str], source: str) -> tuple[int, str]:
    """Returns the exit status and the output. An interruption ends the compiler and its child processes."""
    # Only the main thread gets KeyboardInterrupt. Another thread's compiler must stay in the terminal's
    # process group, so that Ctrl-C reaches it directly.
    has_own_group = threading.current_thread() is threading.main_thread()
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=has_own_group,
    ) as compiler:
        try:
            printed = compiler.communicate(source.encode())[0]
        finally:
            if has_own_group and compiler.returncode is None:
                os.killpg(compiler.pid, signal.SIGTERM)
    return compiler.returncode, printed.decode(errors="replace")


def compile_for_host(source: str, what: str, target: Sequence[str] = ("-march=native",)) -> bytes:
    """The bytes of a shared library. `what` names the source in an error."""
    with tempfile.TemporaryDirectory(prefix="lossfold") as folder:
        library = Path(folder, "kernels.so")
        flags = *_HOST_FLAGS, *target, *_own_includes()
        status, printed = _run_compiler([*cxx(), *flags, "-o", str(library), "-x", "c++", "-"], source)
        if status != 0:
            raise CompileError(f"compiling {what} failed:\n{printed}")
        return library.read_bytes()


@functools.cache
def _find_nvrtc() -> tuple[str, list[str]]:
    """The path of NVRTC's library, and the folders of the CUDA headers that the kernels include."""
    from cuda import pathfinder

    advice = "Install the CUDA Toolkit 13 and set CUDA_HOME, or run: pip install"
    try:
        library = pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path
    except pathfinder.DynamicLibNotFoundError as error:
        raise CompileError(f"lossfold needs NVRTC for a GPU. {advice} nvidia-cuda-nvrtc") from error
    folders = [pathfinder.find_nvidia_header_directory(name) for name in ("cccl", "cudart")]
    if None in folders:
        raise CompileError(
            f"lossfold needs CUDA's headers for a GPU. {advice} "
            "nvidia-cuda-cccl nvidia-cuda-crt nvidia-cuda-runtime"
        )
    return str(library), [str(folder) for folder in folders]


@functools.cache
def device_identity() -> object:
    """Everything besides its source and architecture that a cached GPU kernel depends on."""
    library, (cccl, runtime) = _find_nvrtc()
    files = (library, f"{cccl}/cuda/std/version", f"{runtime}/cuda_fp16.h")
    return [_stamp(file) for file in files], _headers_digest()


@functools.cache
def _precompiled_headers(_process: int) -> "tempfile.TemporaryDirectory[str]":
    """Parsing headers is most of a compile. NVRTC keeps 100 MB of parsed ones here until the process ends."""
    return tempfile.TemporaryDirectory(prefix="lossfold")


def _device_flags(architecture: int, version: tuple[int, int], supported: Sequence[int]) -> list[str]:
    """NVRTC's flags. Raises if the GPU or NVRTC is too old, or if the architecture is not `supported`."""
    found = f"NVRTC {version[0]}.{version[1]}"
    advice = "Install a build of PyTorch, or a CUDA Toolkit, for a later CUDA"
    if architecture < _OLDEST_GPU:
        raise CompileError(
            f"lossfold needs a GPU of sm_{_OLDEST_GPU} or later, but this one is sm_{architecture}. "
            "Move the arrays to another GPU, or to the CPU."
        )
    if version < _OLDEST_NVRTC:
        oldest = "{}.{}".format(*_OLDEST_NVRTC)
        raise CompileError(f"lossfold needs NVRTC {oldest} or later, but found {found}. {advice}.")
    if architecture not in supported:
        raise CompileError(f"{found} cannot compile for this GPU, which is sm_{architecture}. {advice}.")
    flags = ["-std=c++17", "-default-device", "-minimal", f"-arch=sm_{architecture}", *_own_includes()]
    if version >= _FIRST_NVRTC_WITH_PCH:
        flags += ["--pch", f"--pch-dir={_precompiled_headers(os.getpid()).name}"]
    return flags


@functools.cache
def _start_nvrtc() -> None:
    """Compiles an empty program, since SIGINT or SIGTERM in NVRTC's first compile hangs or crashes it."""
    from cuda.bindings import nvrtc

    empty = nvrtc.nvrtcCreateProgram(b"", b"empty.cu", 0, [], [])[1]
    nvrtc.nvrtcCompileProgram(empty, 1, [b"-minimal"])
    nvrtc.nvrtcDestroyProgram(empty)
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.siginterrupt(each, True)  # NVRTC restores Python's handlers, but with SA_RESTART.


def compile_for_device(
    source: str, expressions: Sequence[str], architecture: int, what: str
) -> tuple[bytes, list[str]]:
    """A cubin with the kernels or variables that the `expressions` name, and their symbols."""
    folders = _find_nvrtc()[1]
    from cuda.bindings import nvrtc

    def checked(returned: tuple[Any, ...]) -> Any:
        if returned[0] != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise CompileError(f"compiling {what} failed: {returned[0].name}")
        return returned[-1]

    flags = _device_flags(architecture, nvrtc.nvrtcVersion()[1:], checked(nvrtc.nvrtcGetSupportedArchs()))
    options = [os.fsencode(flag) for flag in (*flags, *(f"-I{folder}" for folder in folders))]
    names = [expression.encode() for expression in expressions]
    program = checked(nvrtc.nvrtcCreateProgram(source.encode(), b"loss.cu", 0, [], []))
    try:
        for name in names:
            checked(nvrtc.nvrtcAddNameExpression(program, name))
        with _ONE_AT_A_TIME:
            _start_nvrtc()
            (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = bytes(checked(nvrtc.nvrtcGetProgramLogSize(program)))
            checked(nvrtc.nvrtcGetProgramLog(program, log))
            raise CompileError(f"compiling {what} failed:\n{log[:-1].decode(errors='replace')}")
        cubin = bytes(checked(nvrtc.nvrtcGetCUBINSize(program)))
        checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return cubin, [checked(nvrtc.nvrtcGetLoweredName(program, name)).decode() for name in names]
    finally:
        nvrtc.nvrtcDestroyProgram(program)

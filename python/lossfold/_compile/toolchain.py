"""The two compilers: the system's for the CPU, and NVRTC. The package's build uses the first too."""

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

# The processor features that the wheel has kernels for, the fastest first. Those in double are for the last.
_AVX2 = ("avx2", "fma")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
READY_TARGETS = (_AVX512, _AVX2) if platform.machine() == "x86_64" else ((),)
_HOST_FLAGS = ("-std=c++17", "-O2", "-DNDEBUG", "-fPIC", "-fvisibility=hidden", "-fopenmp", "-shared")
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
    """Where the wheel has the library of that source, if it does."""
    return PACKAGE / "ready" / f"{digest(source, *features)}.so"


def _stamp(path: str) -> tuple[str, int, int]:
    """Tells one release of a file from another, sooner than asking it would."""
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
    command = cxx()
    programs = [_stamp(found) for word in command if (found := shutil.which(word))]
    return command, programs, _HOST_FLAGS, platform.machine(), cpu_features(), _headers_digest()


def _run_compiler(command: Sequence[str], source: str) -> tuple[int, str]:
    """Its exit status and what it printed. An interruption ends it, and the programs that it started."""
    # Another thread is never interrupted, so its compiler must stay where a terminal's Ctrl-C reaches it.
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
    """A shared library."""
    with tempfile.TemporaryDirectory(prefix="lossfold") as folder:
        library = Path(folder, "kernels.so")
        command = [
            *cxx(),
            *_HOST_FLAGS,
            *target,
            *_own_includes(),
            "-s",
            "-o",
            str(library),
            "-x",
            "c++",
            "-",
        ]
        status, printed = _run_compiler(command, source)
        if status != 0:
            raise CompileError(f"compiling {what} failed:\n{printed}")
        return library.read_bytes()


@functools.cache
def _find_nvrtc() -> tuple[str, list[str]]:
    """The library, and the folders of the headers that it needs."""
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
    library, (cccl, runtime) = _find_nvrtc()
    files = (library, f"{cccl}/cuda/std/version", f"{runtime}/cuda_fp16.h")
    return [_stamp(file) for file in files], _headers_digest()


@functools.cache
def _precompiled_headers(_process: int) -> "tempfile.TemporaryDirectory[str]":
    """Parsing the headers is most of a kernel's time. NVRTC keeps them, in 100 MB, until the process ends."""
    return tempfile.TemporaryDirectory(prefix="lossfold")


def _device_flags(architecture: int, version: tuple[int, int], supported: Sequence[int]) -> list[str]:
    """For that version of NVRTC, which knows the `supported` architectures. Raises if it cannot serve."""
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
    """Makes its first compilation a short one. During that, SIGINT or SIGTERM hangs or crashes a process."""
    from cuda.bindings import nvrtc

    empty = nvrtc.nvrtcCreateProgram(b"", b"empty.cu", 0, [], [])[1]
    nvrtc.nvrtcCompileProgram(empty, 1, [b"-minimal"])
    nvrtc.nvrtcDestroyProgram(empty)
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.siginterrupt(each, True)  # NVRTC puts Python's handlers back, but so that they end no wait.


def compile_for_device(source: str, expression: str, architecture: int, what: str) -> tuple[bytes, str]:
    """A cubin with the kernel or variable that `expression` names, and its symbol."""
    folders = _find_nvrtc()[1]
    from cuda.bindings import nvrtc

    def checked(returned: tuple[Any, ...]) -> Any:
        if returned[0] != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise CompileError(f"compiling {what} failed: {returned[0].name}")
        return returned[-1]

    flags = _device_flags(architecture, nvrtc.nvrtcVersion()[1:], checked(nvrtc.nvrtcGetSupportedArchs()))
    options = [os.fsencode(flag) for flag in (*flags, *(f"-I{folder}" for folder in folders))]
    program = checked(nvrtc.nvrtcCreateProgram(source.encode(), b"loss.cu", 0, [], []))
    try:
        checked(nvrtc.nvrtcAddNameExpression(program, expression.encode()))
        with _ONE_AT_A_TIME:
            _start_nvrtc()
            (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = bytes(checked(nvrtc.nvrtcGetProgramLogSize(program)))
            checked(nvrtc.nvrtcGetProgramLog(program, log))
            raise CompileError(f"compiling {what} failed:\n{log[:-1].decode(errors='replace')}")
        cubin = bytes(checked(nvrtc.nvrtcGetCUBINSize(program)))
        checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return cubin, checked(nvrtc.nvrtcGetLoweredName(program, expression.encode())).decode()
    finally:
        nvrtc.nvrtcDestroyProgram(program)

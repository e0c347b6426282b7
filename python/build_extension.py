"""Builds lossfold._C and the CPU kernels that are ready in the wheel, in parallel."""

import importlib
import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType

from setuptools import Extension
from setuptools.command.build_ext import build_ext

HERE = Path(__file__).resolve().parent
HEADERS = HERE.parent / "include"


def cuda_runtime() -> tuple[Path, Path]:
    """The folder of its headers and its static library, from NVIDIA's wheels or else the toolkit."""
    wheels = importlib.util.find_spec("nvidia")
    nvcc = shutil.which("nvcc")
    roots = [Path(folder, "cu13") for folder in (wheels and wheels.submodule_search_locations) or ()]
    toolkits = (os.environ.get("CUDA_HOME"), nvcc and Path(nvcc).resolve().parents[1], "/usr/local/cuda")
    for root in (*roots, *(Path(toolkit) for toolkit in toolkits if toolkit)):
        library = next(root.glob("lib*/libcudart_static.a"), None)
        if library is not None and all((root / "include" / name).exists() for name in ("crt", "nv/target")):
            return root / "include", library
    raise SystemExit(
        "lossfold needs the CUDA runtime's headers. Set CUDA_HOME, or run: "
        "pip install nvidia-cuda-cccl nvidia-cuda-crt nvidia-cuda-runtime"
    )


class BuildExtension(build_ext):
    def pybind11_include(self) -> str:
        return str(importlib.import_module("pybind11").get_include())

    def get_source_files(self) -> list[str]:
        files = (Path(__file__), *HERE.glob("csrc/*"), *HERE.glob("include/*"), *HEADERS.rglob("*.*"))
        return [os.path.relpath(file) for file in files]

    def run(self) -> None:
        self.folder = Path(self.get_ext_fullpath("lossfold._C")).resolve().parent
        for folder in ("include", "python_include", "ready"):
            shutil.rmtree(self.folder / folder, ignore_errors=True)
        shutil.copytree(HEADERS, self.folder / "include")
        shutil.copytree(HERE / "include", self.folder / "python_include")
        (self.folder / "ready").mkdir()
        super().run()

    def build_extension(self, extension: Extension) -> None:
        # The package's own modules, without its __init__, which needs what is being built.
        sys.modules["lossfold"] = ModuleType("lossfold")
        sys.modules["lossfold"].__path__ = [str(self.folder)]
        sys.dont_write_bytecode = True
        functors, source, toolchain = (
            importlib.import_module(f"lossfold._compile.{name}")
            for name in ("functors", "source", "toolchain")
        )

        def build_module() -> None:
            cuda_include, cudart = cuda_runtime()
            system = (self.pybind11_include(), sysconfig.get_path("include"), cuda_include)
            target = Path(self.get_ext_fullpath(extension.name))
            target.parent.mkdir(parents=True, exist_ok=True)
            flags = (
                "-std=c++17",
                "-O2",
                "-DNDEBUG",
                "-fPIC",
                "-fvisibility=hidden",
                "-shared",
                "-s",
                f"-I{HEADERS}",
            )
            # As one file, since parsing the headers is half of each one's time.
            files = (f"-include{file}" for file in sorted(HERE.glob("csrc/*.cpp")))
            command = [*toolchain.cxx(), *flags, *(f"-isystem{folder}" for folder in system), *files]
            linked = (str(cudart), "-Wl,--exclude-libs,ALL", "-ldl", "-lrt", "-pthread")
            subprocess.run(
                [*command, "-x", "c++", os.devnull, "-x", "none", *linked, "-o", str(target)], check=True
            )

        def build_kernels(group: Sequence[object], in_double: bool, features: Sequence[str]) -> None:
            text = source.host_source(source.general_kernels(group, in_double))
            target = [f"-m{feature}" for feature in features]
            library = toolchain.compile_for_host(text, "the wheel's kernels", target)
            toolchain.ready_path(text, features).write_bytes(library)

        variants = [(True, toolchain.READY_TARGETS[-1]), *((False, each) for each in toolchain.READY_TARGETS)]
        with ThreadPoolExecutor(int(os.environ.get("MAX_JOBS", len(os.sched_getaffinity(0))))) as pool:
            jobs = [pool.submit(build_module)]
            jobs += [pool.submit(build_kernels, group, *how) for group in functors.READY for how in variants]
            for job in jobs:
                job.result()

"""Builds lossfold._C and the wheel's precompiled CPU kernels, in parallel."""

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
from unittest.mock import MagicMock

from setuptools import Extension
from setuptools.command.build_ext import build_ext

HERE = Path(__file__).resolve().parent
HEADERS = HERE.parent / "include"


def cuda_runtime() -> tuple[Path, Path]:
    """The CUDA runtime's include folder and static library, from NVIDIA's wheels or else the toolkit."""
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
        # The package declares its losses in Python. It is imported without the module that is being built.
        sys.modules.update({"lossfold._C": MagicMock(), "torch": None})  # type: ignore[dict-item]
        sys.path.insert(0, str(self.folder.parent))
        sys.dont_write_bytecode = True
        from lossfold._compile import call_types, definitions, source, toolchain

        def build_module() -> None:
            cuda_include, cudart = cuda_runtime()
            system = (
                importlib.import_module("pybind11").get_include(),
                sysconfig.get_path("include"),
                cuda_include,
            )
            target = Path(self.get_ext_fullpath(extension.name))
            target.parent.mkdir(parents=True, exist_ok=True)
            flags = *toolchain.LIBRARY_FLAGS, f"-I{HEADERS}"
            # As one file, since parsing the headers is half of each one's time.
            files = (f"-include{file}" for file in sorted(HERE.glob("csrc/*.cpp")))
            command = [*toolchain.cxx(), *flags, *(f"-isystem{folder}" for folder in system), *files]
            linked = (str(cudart), "-Wl,--exclude-libs,ALL", "-ldl", "-lrt", "-pthread")
            command += ["-x", "c++", "-", "-x", "none", *linked, "-o", str(target)]
            subprocess.run(command, input=source.constructors_source(), text=True, check=True)

        def build_kernels(group: str, in_double: bool, features: Sequence[str]) -> None:
            text = source.host_source(call_types.precompiled_kernels(group, in_double))
            target = [f"-m{feature}" for feature in features]
            library = toolchain.compile_for_host(text, "the wheel's kernels", target)
            toolchain.ready_path(text, features).write_bytes(library)

        # In the order of their declaration, which has the slowest first.
        groups = dict.fromkeys(
            each.precompiled for each in definitions.library_definitions() if each.precompiled
        )
        variants = [(True, toolchain.READY_TARGETS[-1]), *((False, each) for each in toolchain.READY_TARGETS)]
        with ThreadPoolExecutor(int(os.environ.get("MAX_JOBS", len(os.sched_getaffinity(0))))) as pool:
            jobs = [pool.submit(build_module)]
            jobs += [pool.submit(build_kernels, group, *how) for group in groups for how in variants]
            for job in jobs:
                job.result()

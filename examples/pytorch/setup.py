"""Builds lossfold._C against the PyTorch that is installed, compiling its files in parallel."""

import os
import runpy
import shutil
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import torch
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

HERE = Path(__file__).resolve().parent
HEADERS = HERE.parents[1] / "include"
TORCH = Path(torch.__file__).parent
TORCH_RELEASE = ".".join(torch.__version__.split(".")[:2])
toolchain = SimpleNamespace(**runpy.run_path(str(HERE / "src/lossfold/_toolchain.py")))


def builds_for_gpus() -> bool:
    if "LOSSFOLD_CUDA" in os.environ:
        return os.environ["LOSSFOLD_CUDA"] != "0"
    return torch.version.cuda is not None and toolchain.find_nvcc() is not None


def architectures() -> list[str]:
    chosen = os.environ.get("TORCH_CUDA_ARCH_LIST", "").replace(";", " ").split()
    return chosen or toolchain.visible_architectures() or ["8.0+PTX"]


class BuildExtension(build_ext):
    def build_extension(self, extension: Extension) -> None:
        host = toolchain.host_command()
        includes = (
            TORCH / "include",
            TORCH / "include/torch/csrc/api/include",
            sysconfig.get_path("include"),
        )
        module = [*host, "-std=c++20", "-O2", *(f"-isystem{folder}" for folder in includes)]
        kernels = sorted(HERE.glob("csrc/kernels/*.cpp"))
        jobs = [(module, HERE / "csrc/module.cpp", "host")]  # The longest first.
        libraries = [f"-L{TORCH / 'lib'}", "-lc10", "-ltorch_cpu", "-ltorch_python"]
        if builds_for_gpus():
            device = toolchain.device_command(architectures())
            jobs += [(device, source, "device") for source in kernels]
            toolkit = toolchain.find_nvcc().parents[1]
            libraries += [f"-L{toolkit / 'lib64'}", f"-L{toolkit / 'lib'}", "-lcudart_static", "-lrt"]
        jobs += [(host, source, "host") for source in kernels]

        def compile_one(command: list[str], source: Path, side: str) -> Path:
            output = Path(self.build_temp, f"{source.stem}.{side}.o")
            toolchain.run([*command, f"-I{HEADERS}", "-c", source, "-o", output], f"{source} for the {side}")
            print(f"compiled {source.name} for the {side}", flush=True)
            return output

        target = Path(self.get_ext_fullpath(extension.name))
        for folder in (Path(self.build_temp), target.parent):
            folder.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(int(os.environ.get("MAX_JOBS", len(os.sched_getaffinity(0))))) as pool:
            objects = list(pool.map(compile_one, *zip(*jobs, strict=True)))
        toolchain.run(
            [*toolchain.cxx(), "-shared", "-fopenmp", *objects, *libraries, "-ldl", "-o", target], target.name
        )


class BuildPython(build_py):
    """Adds the headers that custom losses are compiled with, and notes which PyTorch the build is for."""

    def run(self) -> None:
        package = Path(self.build_lib, "lossfold")
        shutil.rmtree(package, ignore_errors=True)
        super().run()
        shutil.copytree(HEADERS, package / "include")
        shutil.copy(HERE / "csrc/options.hpp", package)
        (package / "torch_release").write_text(TORCH_RELEASE)


if torch.__version__ < "2.11":
    raise SystemExit(f"lossfold needs PyTorch 2.11 or later, but {torch.__version__} is installed")

setup(
    ext_modules=[Extension("lossfold._C", [])],
    cmdclass={"build_ext": BuildExtension, "build_py": BuildPython},
    install_requires=[f"torch=={TORCH_RELEASE}.*"],  # PyTorch's C++ ABI changes with every release.
)

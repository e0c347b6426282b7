"""Builds the package in ../../python. With --no-build-isolation it needs only setuptools and PyTorch."""

import importlib.util
import sys
from pathlib import Path

from setuptools import Extension, setup

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "python"))
from build_extension import BuildExtension


class BuildBesideTorch(BuildExtension):
    def pybind11_include(self) -> str:
        torch = importlib.util.find_spec("torch")
        if torch is None or torch.origin is None:
            return super().pybind11_include()
        return str(Path(torch.origin).parent / "include")

    def get_source_files(self) -> list[str]:
        return []


setup(ext_modules=[Extension("lossfold._C", [])], cmdclass={"build_ext": BuildBesideTorch})

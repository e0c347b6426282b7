"""Which GPUs, NVRTCs and builds of PyTorch the package serves, and what the others are told."""

from pathlib import Path

import lossfold
import pytest
from lossfold._compile import toolchain
from packaging.requirements import Requirement

UP_TO_HOPPER = (70, 75, 80, 86, 89, 90)


@pytest.mark.parametrize(
    ("architecture", "version", "message"),
    [
        (70, (12, 8), "needs a GPU of sm_75 or later, but this one is sm_70"),
        (90, (12, 4), r"needs NVRTC 12\.6 or later, but found NVRTC 12\.4"),
        (120, (12, 6), r"NVRTC 12\.6 cannot compile for this GPU, which is sm_120"),
    ],
)
def test_what_cannot_be_served_is_one_clear_error(architecture, version, message):
    with pytest.raises(lossfold.CompileError, match=message):
        toolchain._device_flags(architecture, version, UP_TO_HOPPER)


def test_only_an_nvrtc_that_can_precompile_headers_is_asked_to():
    assert "--pch" not in toolchain._device_flags(90, (12, 6), UP_TO_HOPPER)
    assert "--pch" in toolchain._device_flags(90, (12, 8), UP_TO_HOPPER)


def test_installing_leaves_pytorchs_packages_as_they_are():
    tomllib = pytest.importorskip("tomllib")
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    wanted = {each.name: each.specifier for each in map(Requirement, project["dependencies"])}
    assert "torch" not in wanted
    assert "12.9.4" in wanted["cuda-bindings"]  # As PyTorch's CUDA 12 builds have it.
    assert "13.0.96" in wanted["nvidia-cuda-runtime"]
    assert all(bound.operator == ">=" for bounds in wanted.values() for bound in bounds)

"""Calls after a reset, in a context that the driver made, and on part of a GPU, each in a new process."""

import subprocess
import sys

import pytest

PRELUDE = """
import math, sys
sys.modules["torch"] = None
import lossfold, numpy as np
from cuda.bindings import driver, runtime

def ok(returned):
    assert int(returned[0]) == 0, returned[0]
    return returned[1] if len(returned) == 2 else returned[1:]

class OnDevice:
    def __init__(self, array, stream):
        address = ok(driver.cuMemAlloc(array.nbytes))
        ok(driver.cuMemcpyHtoD(address, array.ctypes.data, array.nbytes))
        ok(driver.cuCtxSynchronize())
        self.__cuda_array_interface__ = {
            "version": 3, "shape": array.shape, "typestr": array.dtype.str, "data": (int(address), False),
            "stream": stream,
        }

def read(array):
    found = np.empty(array.shape, np.float32)
    ok(driver.cuStreamSynchronize(array.__cuda_array_interface__["stream"]))
    ok(driver.cuMemcpyDtoH(found.ctypes.data, array.__cuda_array_interface__["data"][0], found.nbytes))
    return found

def check(stream=1):
    # Rows for a block with more than 48 KiB of shared memory, for a cluster of 8, and for a cooperative grid.
    for rows, classes in ((300, 16000), (60, 128256), (1, 3000000)):
        logits, labels = np.zeros((rows, classes), np.float32), np.zeros(rows, np.int64)
        value, (gradient,) = lossfold.cross_entropy.value_and_grad(
            OnDevice(logits, stream), OnDevice(labels, stream)
        )
        assert math.isclose(read(value), math.log(classes), rel_tol=1e-6)
        assert math.isclose(read(gradient)[-1, -1], 1 / classes / rows, rel_tol=1e-5)

ok(driver.cuInit(0))
"""

AFTER_A_RESET = """
for _ in range(2):
    ok(runtime.cudaSetDevice(0))
    check()
    ok(runtime.cudaDeviceReset())
"""

IN_THE_DRIVERS_CONTEXTS = """
for _ in range(2):
    context = ok(driver.cuCtxCreate(*([None] if driver.CUDA_VERSION >= 13000 else []), 0, 0))
    check()
    assert int(ok(driver.cuCtxGetCurrent())) == int(context)
    assert not ok(driver.cuDevicePrimaryCtxGetState(0))[1]
    ok(driver.cuCtxDestroy(context))
"""

IN_A_GREEN_CONTEXT = """
ok(runtime.cudaSetDevice(0))
check()
whole = ok(driver.cuDeviceGetDevResource(0, driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM))
parts = ok(driver.cuDevSmResourceSplitByCount(1, whole, 0, 16))[0]
flags = driver.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM
green = ok(driver.cuGreenCtxCreate(ok(driver.cuDevResourceGenerateDesc(parts, 1)), 0, flags))
check(int(ok(driver.cuGreenCtxStreamCreate(green, driver.CUstream_flags.CU_STREAM_NON_BLOCKING, 0))))
"""


@pytest.mark.parametrize(
    "program", [AFTER_A_RESET, IN_THE_DRIVERS_CONTEXTS, IN_A_GREEN_CONTEXT], ids=["reset", "driver", "green"]
)
def test_row_losses_run(cuda, program):
    subprocess.run([sys.executable, "-c", PRELUDE + program], check=True)

"""Compares nvcc's time for a file with one lossfold mean to that for one with CUB's TransformReduce."""

import resource
import statistics
import subprocess
import tempfile
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[2] / "include"
ROUNDS = 5
MEAN = """
float loss(const float* x, const float* y, int n) {
  return lossfold::mean(lossfold::device_executor{}, lossfold::poisson_nll{}, lossfold::view(x, n),
                        lossfold::view(y, n));
}
"""
SOURCES = {
    "core.cuh": "#include <lossfold/core.cuh>" + MEAN,
    "lossfold.cuh": "#include <lossfold/lossfold.cuh>" + MEAN,
    "CUB": """
#include <cub/device/device_reduce.cuh>
#include <thrust/iterator/zip_iterator.h>
struct poisson {
  __device__ float operator()(thrust::tuple<float, float> p) const {
    return expf(thrust::get<0>(p)) - thrust::get<1>(p) * thrust::get<0>(p);
  }
};
void loss(const float* x, const float* y, int n, float* sum, void* scratch, size_t bytes) {
  cub::DeviceReduce::TransformReduce(scratch, bytes, thrust::make_zip_iterator(x, y), sum, n,
                                     cuda::std::plus<>{}, poisson{}, 0.0f);
}
""",
}


def processor_seconds(source: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "loss.cu").write_text(source)
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = ["nvcc", "-std=c++17", "-O3", "-arch=sm_90", f"-I{INCLUDE}", "-c", "loss.cu"]
        subprocess.run(command, cwd=folder, check=True)
        return float(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)


def main() -> None:
    rounds = [[processor_seconds(source) for source in SOURCES.values()] for _ in range(ROUNDS)]
    seconds = dict(zip(SOURCES, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    for name, median in seconds.items():
        print(f"{name}: {median:.1f} s, {median / seconds['CUB']:.2f} times CUB's")
    print("The target is 1 or less for core.cuh, and 1.5 or less for lossfold.cuh.")


if __name__ == "__main__":
    main()

"""Compares nvcc's time for a file with one lossfold mean to that for one with CUB's TransformReduce."""

import resource
import statistics
import subprocess
import tempfile
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[2] / "include"
ROUNDS = 5
SOURCES = {
    "lossfold": """
#include <lossfold/lossfold.cuh>
float loss(const float* x, const float* y, int n) {
  return lossfold::mean(lossfold::device_executor{}, lossfold::poisson_nll{}, lossfold::view(x, n),
                        lossfold::view(y, n));
}
""",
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
    ours, cub = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(
        f"lossfold {ours:.1f} s, CUB {cub:.1f} s: {ours / cub:.2f} times as long (the target is 1.5 or less)"
    )


if __name__ == "__main__":
    main()

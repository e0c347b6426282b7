//! The floor: a kernel that only reads two arrays. It shares no code with the library.
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>

namespace {

__device__ uint4 load_once(const uint4* address) {
  uint4 packet;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(packet.x), "=r"(packet.y), "=r"(packet.z), "=r"(packet.w)
               : "l"(address));
  return packet;
}

template <int Threads, int Depth>
__global__ void __launch_bounds__(Threads)
    read_both(const uint4* a, const uint4* b, std::int64_t packets, unsigned* witness) {
  unsigned bits = 0;
  const std::int64_t stride = std::int64_t{gridDim.x} * Threads * Depth;
  for (std::int64_t first = std::int64_t{blockIdx.x} * Threads * Depth + threadIdx.x; first < packets;
       first += stride) {
    uint4 loaded[2 * Depth] = {};
#pragma unroll
    for (std::int64_t i = 0; i < Depth; ++i) {
      if (first + i * Threads >= packets) continue;
      loaded[2 * i] = load_once(a + first + i * Threads);
      loaded[2 * i + 1] = load_once(b + first + i * Threads);
    }
#pragma unroll
    for (const uint4& packet : loaded) bits ^= packet.x ^ packet.y ^ packet.z ^ packet.w;
  }
  if (bits == 0x5EED5EEDU) *witness = bits;  // The loads must matter.
}

template <int Threads, int Depth>
void launch(const uint4* a, const uint4* b, std::int64_t packets, unsigned* witness, int most_blocks,
            cudaStream_t stream) {
  const std::int64_t tile = std::int64_t{Threads} * Depth;
  const auto blocks = static_cast<unsigned>(std::min<std::int64_t>((packets + tile - 1) / tile, most_blocks));
  read_both<Threads, Depth><<<blocks, Threads, 0, stream>>>(a, b, packets, witness);
}

}  // namespace

//! `shape`, from 0 to 2, picks the block's threads and loads in flight.
extern "C" int read_floor(const uint4* a, const uint4* b, std::int64_t packets, unsigned* witness, int shape,
                          int most_blocks, cudaStream_t stream) {
  const auto launcher = shape == 0 ? launch<256, 4> : (shape == 1 ? launch<512, 2> : launch<512, 4>);
  launcher(a, b, packets, witness, most_blocks, stream);
  return cudaGetLastError();
}

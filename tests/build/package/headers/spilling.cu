// A function that is out of line and spills registers, which the check on the library's must find.
__device__ __noinline__ void reverse(volatile double* items) {
  constexpr int count = 160;
  double held[count];
#pragma unroll
  for (int i = 0; i < count; ++i) held[i] = items[i];
#pragma unroll
  for (int i = 0; i < count; ++i) items[i] = held[count - 1 - i];
}

__global__ void kernel(double* items) { reverse(items); }

//! Helpers for the examples: an array in GPU or host memory, random data, and the choice of executor.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <exception>
#include <memory>
#include <random>
#include <stdexcept>
#include <vector>

#if defined(__CUDACC__)
#include <lossfold/core.cuh>
#else
#include <lossfold/core.hpp>
#endif

namespace example {

//! The exit code of an example that needs a GPU and finds none.
inline constexpr int skipped = 77;

#if defined(__CUDACC__)
inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

inline int gpu_count() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}
#endif

//! An array in GPU memory for a device executor, and in host memory for a host executor. Like any type with
//! `data()` and `size()`, it can be passed to a call directly.
template <class T>
class buffer {
 public:
  template <class Executor>
  buffer(const Executor& /*executor*/, const std::vector<T>& items)
      : size_(items.size()), on_device_(Executor::on_device) {
#if defined(__CUDACC__)
    if (on_device_) {
      T* memory = nullptr;
      check(cudaMalloc(&memory, size_ * sizeof(T)));
      data_.reset(memory, cudaFree);
    }
#endif
    if (!on_device_) data_.reset(new T[size_], std::default_delete<T[]>());
    assign(items);
  }

  //! An array of `size` zeros.
  template <class Executor>
  buffer(const Executor& executor, std::size_t size) : buffer(executor, std::vector<T>(size)) {}

  [[nodiscard]] T* data() const { return data_.get(); }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] lossfold::strided_view<T> as(const lossfold::dims& shape) const {
    return lossfold::view(data(), shape);
  }

  void assign(const std::vector<T>& items) const {
    if (items.size() != size_) throw std::invalid_argument("a buffer cannot change its size");
    copy(items.data(), items.size(), data());
  }

  [[nodiscard]] std::vector<T> to_host() const {
    std::vector<T> items(size_);
    copy(data(), items.size(), items.data());
    return items;
  }

 private:
  void copy(const T* from, std::size_t count, T* to) const {
#if defined(__CUDACC__)
    if (on_device_) {
      // Synchronizing the device orders the copy against every stream. This is simple rather than fast.
      check(cudaDeviceSynchronize());
      check(cudaMemcpy(to, from, count * sizeof(T), cudaMemcpyDefault));
      return check(cudaDeviceSynchronize());
    }
#endif
    std::copy_n(from, count, to);
  }

  std::shared_ptr<T> data_;
  std::size_t size_;
  bool on_device_;
};

//! Random numbers from a fixed seed, so that every run sees the same data.
class random_source {
 public:
  template <class T = float>
  std::vector<T> normal(std::size_t size, double deviation = 1) {
    return draw<T>(size, std::normal_distribution<double>(0, deviation));
  }

  template <class T = float>
  std::vector<T> uniform(std::size_t size, double low, double high) {
    return draw<T>(size, std::uniform_real_distribution<double>(low, high));
  }

  int poisson(double rate) { return std::poisson_distribution<int>(rate)(engine_); }

 private:
  template <class T, class Distribution>
  std::vector<T> draw(std::size_t size, Distribution distribution) {
    std::vector<T> items(size);
    for (T& item : items) item = static_cast<T>(distribution(engine_));
    return items;
  }

  std::mt19937_64 engine_{1};  // NOLINT(*-random-generator-seed)
};

//! Returns `body()`. If `body` throws, prints the message and returns 1.
template <class Body>
int guarded(const Body& body) {
  try {
    return body();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}

#if defined(__CUDACC__)
//! Calls `body(executor)` with a device executor if there is a GPU, and otherwise with a host executor.
template <class Body>
int run_anywhere(const Body& body) {
  return guarded([&] {
    if (gpu_count() == 0) {
      std::printf("No GPU was found, so this runs on the CPU.\n");
      body(lossfold::host_executor{});
    } else {
      cudaDeviceProp device{};
      check(cudaGetDeviceProperties(&device, 0));
      std::printf("Running on the GPU: %s.\n", device.name);
      body(lossfold::device_executor{});
    }
    return 0;
  });
}

//! Calls `body()` if there is a GPU, and otherwise returns `skipped`.
template <class Body>
int run_on_gpu(const Body& body) {
  if (gpu_count() == 0) {
    std::printf("Skipped: this example needs a GPU.\n");
    return skipped;
  }
  return guarded([&] {
    body();
    return 0;
  });
}
#else
//! Calls `body(executor)` on the CPU.
template <class Body>
int run_anywhere(const Body& body) {
  return guarded([&] {
    std::printf("This was built without the CUDA Toolkit, so it runs on the CPU.\n");
    body(lossfold::host_executor{});
    return 0;
  });
}
#endif

}  // namespace example

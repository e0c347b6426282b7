// A loss from C++ text, compiled by NVRTC while the program runs. Pass your own text as the argument.
#include "runtime_loss.hpp"

#include "support.hpp"

namespace lf = lossfold;

constexpr const char* gamma_nll = R"(
  struct loss {
    template <class T>
    T operator()(T log_mean, T y) const { return log_mean + y * lf::exp(-log_mean); }
  };
)";

void print(const char* name, const example::buffer<float>& items) {
  std::printf("%s:", name);
  for (const float item : items.to_host()) std::printf(" %.4f", item);
  std::printf("\n");
}

int main(int argc, char** argv) {
  return example::run_on_gpu([&] {
    const example::runtime_loss loss(argc > 1 ? argv[1] : gamma_nll);

    const lf::device_executor gpu{};
    const example::buffer<float> x_data(gpu, {0.0F, 0.5F, 1.0F, -1.0F, 2.0F, 0.25F});
    const example::buffer<float> y_data(gpu, {1.0F, 2.0F, 4.0F});
    const auto x = lf::view<const float>(x_data.data(), {2, 3});
    const auto y = lf::view<const float>(y_data.data(), {1, 3});
    const example::buffer<float> dx(gpu, 6);

    const example::buffer<float> total(gpu, 1);
    loss.mean_into(gpu, total.as({1}), x, dx.as({2, 3}), y);
    print("mean", total);
    print("its gradient", dx);

    const example::buffer<float> rows(gpu, 2);
    loss.mean_into(gpu, rows.as({2, 1}), x, dx.as({2, 3}), y);
    print("each row's mean", rows);
    print("their gradient", dx);
  });
}

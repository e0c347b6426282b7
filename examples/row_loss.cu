// A row loss of your own, and one of the library's, each with its gradient from the same read.
#include <cstdint>

#include "support.hpp"

namespace lf = lossfold;

struct distillation {
  float temperature;

  template <class Student, class Teacher>
  LOSSFOLD_HD auto operator()(Student s, Teacher t) const {
    const auto log_p = lf::log_softmax(s / temperature);
    const auto log_q = lf::log_softmax(t / temperature);
    return lf::sum(lf::exp(log_q) * (log_q - log_p));
  }
};

int main() {
  return example::run_anywhere([](const auto& executor) {
    const example::buffer<float> students(executor, {1.0F, 0.0F, -1.0F, 0.5F, 2.0F, 0.0F});
    const example::buffer<float> teachers(executor, {2.0F, 0.0F, -2.0F, 0.0F, 1.0F, 1.0F});
    const example::buffer<float> gradient(executor, 6);
    const example::buffer<std::int64_t> labels(executor, {0, -100});
    const auto x = students.as({2, 3});
    const auto dx = gradient.as({2, 3});
    const auto teacher = teachers.as({2, 3});

    const float loss = lf::mean(executor, lf::rows(distillation{2}), lf::with_grad(x, dx), teacher);
    std::printf("distillation %.4f, gradient", loss);
    for (const float slope : gradient.to_host()) std::printf(" %.4f", slope);

    const auto cross_entropy = lf::ignore_target(lf::rows(lf::cross_entropy{}), -100);
    const float nll = lf::mean(executor, cross_entropy, lf::with_grad(x, x), lf::per_row(labels));
    std::printf("\ncross-entropy %.4f, gradient over the logits", nll);
    for (const float slope : students.to_host()) std::printf(" %.4f", slope);
    std::printf("\n");
  });
}

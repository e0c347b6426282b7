// Calls in a warp or a block. Under nvcc they run on the GPU, and otherwise in a simulated block.
#if !defined(__CUDACC__)
#include "scopes/simulated_block.hpp"
#endif

#include <lossfold/scopes.cuh>
#include <random>

#include "support/executors.hpp"

namespace lossfold::test {

//! A thread's place in its block, which has several scopes if they are warps.
struct seat {
  int rank;
  int group;
  int groups;
};

template <class Scope, class Body>
LOSSFOLD_DEVICE void run_body(typename Scope::storage& storage, const Body& body) {
  const auto thread = static_cast<int>(threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z));
  const auto threads = static_cast<int>(blockDim.x * blockDim.y * blockDim.z);
  body(Scope{storage}, seat{thread % Scope::threads, thread / Scope::threads, threads / Scope::threads});
}

#if defined(__CUDACC__)
template <class Scope, class Body>
__global__ void kernel_of(Body body) {
  __shared__ typename Scope::storage storage;
  run_body<Scope>(storage, body);
}

using other_backend = backend::cub;
#else
using other_backend = backend::shared_memory;
#endif

//! Runs `body(scope, seat)` in one block.
template <class Scope, class Body>
void run_block(dim3 shape, const Body& body) {
#if defined(__CUDACC__)
  kernel_of<Scope><<<1, shape>>>(body);
  cuda_ok(cudaGetLastError());
  cuda_ok(cudaDeviceSynchronize());
#else
  typename Scope::storage storage{};
  simulate_block(shape, &storage, [&] { run_body<Scope>(storage, body); });
#endif
}

constexpr int in_memory = -1;
constexpr int in_blocks = 0;

//! A scope whose threads hold `Items` each. `Width` is that of `striped`, or one of the two above.
template <class Scope, int Items, int Width, int X = Scope::threads, int Y = 1, int Z = 1>
struct holding {
  using scope = Scope;
  static constexpr int threads = Scope::threads;
  static constexpr int items = Items;
  static constexpr int width = Width;
  static constexpr int capacity = threads * Items;
  static dim3 shape() { return {X, Y, Z}; }

  static LOSSFOLD_DEVICE int index(int rank, int item) {
    constexpr int run = Width > 0 ? Width : Items;
    return item / run * run * threads + rank * run + item % run;
  }

  static LOSSFOLD_DEVICE auto arranged(const Scope& plain, int count) {
    if constexpr (Width > 0) {
      return striped<Width>(plain, count);
    } else {
      return blocked(plain, count);
    }
  }

  //! Items past the end are NaN, which no result may show.
  template <class T>
  static LOSSFOLD_DEVICE void load(T (&own)[Items], const T* row, int rank, int count) {
    for (int i = 0; i < Items; ++i)
      own[i] = index(rank, i) < count ? row[index(rank, i)] : static_cast<T>(detail::scalar::nan<float>());
  }

  template <class T>
  static LOSSFOLD_DEVICE void store(const T (&own)[Items], T* row, int rank) {
    for (int i = 0; i < Items; ++i) row[index(rank, i)] = own[i];
  }
};

namespace {

numbers random_items(std::size_t count, unsigned seed) {
  std::mt19937 engine(seed);
  numbers items(count);
  for (double& item : items)
    item = static_cast<double>(engine() % 1024) / 128 - 4;  // Exact in any real type.
  return items;
}

numbers part_of(const numbers& all, std::size_t first, std::size_t count) {
  return {all.begin() + static_cast<std::ptrdiff_t>(first),
          all.begin() + static_cast<std::ptrdiff_t>(first + count)};
}

numbers log_softmax_of(numbers logits) {
  const double largest = *std::max_element(logits.begin(), logits.end());
  long double total = 0;
  for (const double logit : logits) total += std::exp(static_cast<long double>(logit - largest));
  for (double& logit : logits) logit = static_cast<double>((logit - largest) - std::log(total));
  return logits;
}

//! `got` has a result from each thread. They must be the same, and close to `want`.
void check_everywhere(const numbers& got, double want, double relative = 2e-6) {
  check_close(got, numbers(got.size(), got[0]), 0);
  check_close(got[0], want, relative);
}

struct scored_row {
  static constexpr int reductions = 4;

  template <class Row>
  LOSSFOLD_HD auto operator()(Row logits, int label) const {
    return values{cross_entropy{}(logits, label), static_cast<float>(lf::argmax(logits))};
  }
};

constexpr int ignored_label = -100;

//! Replaces each row of logits by its gradient. No barrier separates one row's call from the next.
template <class Holding>
struct score_rows {
  int row_count;
  const int* counts;
  const int* labels;
  float* logits;
  float* results;

  LOSSFOLD_DEVICE void operator()(const typename Holding::scope& scope, seat me) const {
    const auto loss = ignore_target(rows(scored_row{}), ignored_label);
    for (int r = me.group; r < row_count; r += me.groups) {
      float* const row = logits + index_t{r} * Holding::capacity;
      values<float, 2> found{};
      if constexpr (Holding::width == in_memory) {
        found = sum(scope, loss, with_grad(view(row, counts[r]), view(row, counts[r])), labels[r],
                    grad_scale(0.5));
      } else {
        float own[Holding::items];
        Holding::load(own, row, me.rank, counts[r]);
        found =
            sum(Holding::arranged(scope, counts[r]), loss, with_grad(own, own), labels[r], grad_scale(0.5));
        Holding::store(own, row, me.rank);
      }
      for (int k = 0; k < 2; ++k) results[(2 * r + k) * Holding::threads + me.rank] = found[k];
    }
  }
};

using row_holdings =
    std::tuple<holding<block_scope<96>, 3, in_blocks>,
               holding<block_scope<16, other_backend, 2, 2>, 10, 1, 16, 2, 2>,
               holding<block_scope<32>, 12, in_blocks>, holding<block_scope<64>, 80, in_memory>,
               holding<warp_scope<8>, 12, 4, 4, 10>, holding<warp_scope<32, other_backend>, 1, 1, 64>>;

TEMPLATE_LIST_TEST_CASE("a scope gives a row's results to every thread, and its gradient", "", row_holdings) {
  constexpr int most = TestType::capacity;
  constexpr int half = most / 2;
  constexpr std::size_t pitch = most;
  constexpr std::size_t threads = TestType::threads;
  const numbers counts{most, most - 1, 1, 10, half + 1, most, most, most - 3, most, 7, 7, most, 0};
  const numbers labels{most - 1, most - 2, 0, 3, 1, 9, 20, 5, ignored_label, 7, -1, 2, 0};
  numbers logits = random_items(counts.size() * pitch, 1);
  for (std::size_t i = 0; i < pitch; ++i) {
    logits[5 * pitch + i] += 8192;                 // A shared offset.
    if (i % 3 == 0) logits[6 * pitch + i] = -inf;  // Masked classes.
  }
  logits[7 * pitch + 5] = 24;  // A confident row.
  logits[11 * pitch + half] = nan;

  const array<int> on_counts(counts);
  const array<int> on_labels(labels);
  const array<> on_logits(logits);
  const auto results = array<>::poisoned(2 * counts.size() * threads);
  run_block<typename TestType::scope>(
      TestType::shape(), score_rows<TestType>{static_cast<int>(counts.size()), on_counts.data(),
                                              on_labels.data(), on_logits.data(), results.data()});

  const numbers found = results.read();
  const numbers slopes = on_logits.read();
  for (std::size_t r = 0; r < counts.size(); ++r) {
    INFO("row " << r);
    const auto count = static_cast<std::size_t>(counts[r]);
    const numbers row = part_of(logits, r * pitch, count);
    // Past the end, memory is untouched and registers are zero.
    numbers want = TestType::width == in_memory ? part_of(logits, r * pitch, pitch) : numbers(pitch);
    double loss = nan;
    auto best = static_cast<double>(std::max_element(row.begin(), row.end()) - row.begin());
    if (labels[r] == ignored_label) {
      std::fill_n(want.begin(), count, loss = best = 0);
    } else if (r >= 9) {  // A label that is out of range, a NaN, or no class.
      std::fill_n(want.begin(), count, nan);
      if (r >= 11) best = count == 0 ? -1 : half;
    } else {
      const numbers log_p = log_softmax_of(row);
      const auto label = static_cast<std::size_t>(labels[r]);
      for (std::size_t i = 0; i < count; ++i)
        want[i] = (i == label ? std::expm1(log_p[i]) : std::exp(log_p[i])) / 2;
      loss = -log_p[label];
    }
    check_everywhere(part_of(found, 2 * r * threads, threads), loss, 5e-6);
    check_everywhere(part_of(found, (2 * r + 1) * threads, threads), best, 0);
    check_close(part_of(slopes, r * pitch, pitch), want, 5e-6);
  }
}

//! Its sweep has two softmaxes, and a state that a block exchanges in several steps.
struct distilled_row {
  static constexpr int reductions = 4;

  template <class Student, class Teacher, class Number>
  LOSSFOLD_HD auto operator()(Student student, Teacher teacher, Number sharpness, int label) const {
    return forward_kl{}(student * sharpness, teacher) + (student * teacher)[label];
  }
};

template <class Holding>
struct distil_row {
  int count;
  const double* student;
  const double* teacher;
  double* by_student;
  double* by_teacher;
  double* results;

  LOSSFOLD_DEVICE void operator()(const typename Holding::scope& scope, seat me) const {
    double own[Holding::items];
    double slopes[Holding::items] = {};
    double by_sharpness = 0;
    Holding::load(own, student, me.rank, count);
    results[me.rank] = sum(Holding::arranged(scope, count), rows(distilled_row{}), with_grad(own, slopes),
                           with_grad(view(teacher, count), accumulate(view(by_teacher, count))),
                           with_grad(1.5, by_sharpness), count - 2);
    results[Holding::threads + me.rank] = by_sharpness;
    Holding::store(slopes, by_student, me.rank);
  }
};

using mixed_holdings =
    std::tuple<holding<block_scope<96>, 4, 2>, holding<block_scope<64, other_backend>, 2, in_blocks>>;

TEMPLATE_LIST_TEST_CASE("a scope's row mixes registers, memory and numbers", "", mixed_holdings) {
  constexpr std::size_t count = TestType::capacity - 7;
  constexpr std::size_t threads = TestType::threads;
  const numbers student = random_items(count, 2);
  const numbers teacher = random_items(count, 3);
  const array<double> on_student(student);
  const array<double> on_teacher(teacher);
  const auto by_student = array<double>::poisoned(TestType::capacity);
  const array<double> by_teacher(numbers(count + 1, 1));
  const auto results = array<double>::poisoned(2 * threads);
  run_block<typename TestType::scope>(
      TestType::shape(), distil_row<TestType>{count, on_student.data(), on_teacher.data(), by_student.data(),
                                              by_teacher.data(), results.data()});

  numbers sharpened = student;
  for (double& logit : sharpened) logit *= 1.5;
  const numbers log_p = log_softmax_of(sharpened);
  const numbers log_q = log_softmax_of(teacher);
  double divergence = 0;
  for (std::size_t i = 0; i < count; ++i) divergence += std::exp(log_q[i]) * (log_q[i] - log_p[i]);
  numbers want_student(TestType::capacity);
  numbers want_teacher(count + 1, 1);
  double by_sharpness = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const double gap = std::exp(log_p[i]) - std::exp(log_q[i]);
    by_sharpness += gap * student[i];
    want_student[i] = 1.5 * gap + (i == count - 2 ? teacher[i] : 0);
    want_teacher[i] +=
        std::exp(log_q[i]) * (log_q[i] - log_p[i] - divergence) + (i == count - 2 ? student[i] : 0);
  }
  check_everywhere(part_of(results.read(), 0, threads), divergence + student[count - 2] * teacher[count - 2],
                   1e-12);
  check_everywhere(part_of(results.read(), threads, threads), by_sharpness, 1e-12);
  check_close(by_student.read(), want_student, 1e-10);
  check_close(by_teacher.read(), want_teacher, 1e-10);
}

//! A reducer of the user's, with no `lift` or `finish`.
struct any_bits {
  LOSSFOLD_HD static unsigned identity() { return 0; }
  LOSSFOLD_HD static unsigned combine(unsigned a, unsigned b) { return a | b; }
};

struct bit_at {
  LOSSFOLD_HD float operator()(int position) const { return static_cast<float>(1 << position); }
};

//! Writes one result and one gradient for each call, in the order of the checks below.
template <class Holding>
struct reduce_items {
  static constexpr int calls = 9;
  int count;
  const float* x;
  const float* y;
  float* gradients;
  float* results;

  LOSSFOLD_DEVICE void operator()(const typename Holding::scope& plain, seat me) const {
    const auto scope = Holding::arranged(plain, count);
    float own[Holding::items];
    values<float, Holding::items> slopes{};
    Holding::load(own, x, me.rank, count);
    int call = 0;
    const auto report = [&](float result) {
      Holding::store(slopes.items, gradients + call * Holding::capacity, me.rank);
      results[call++ * Holding::threads + me.rank] = result;
    };

    float by_centre = 0;
    report(mean(scope, mse{}, with_grad(own, slopes), with_grad(1, by_centre)));
    report(by_centre);
    report(mean(scope, ignore_nan(mse{}), with_grad(own, accumulate(slopes)), view(y, count), grad_scale(4)));
    report(reduce(scope, reducer::logsumexp{}, identity{}, with_grad(own, slopes)));
    report(reduce(scope, reducer::max{}, identity{}, with_grad(own, slopes)));

    const auto moments = [](auto item) { return values{item, item * item}; };
    const auto variance = [](const auto& sums) { return sums[1] - sums[0] * sums[0] / 4; };
    report(reduce(scope, reducer::sum_then{variance}, moments, with_grad(own, slopes)));
    report(sum(plain, moments, view(x, count))[1]);

    // With no array, each thread has one element.
    report(sum(blocked(plain, Holding::threads - 1), square{}, with_grad(me.rank, slopes[0])));
    report(static_cast<float>(reduce(plain, any_bits{}, bit_at{}, me.rank / 8)));
  }
};

using item_holdings = std::tuple<holding<block_scope<96>, 9, 1>,
                                 holding<block_scope<32, other_backend, 3>, 2, in_blocks, 32, 3>,
                                 holding<warp_scope<16>, 3, in_blocks>>;

TEMPLATE_LIST_TEST_CASE("a scope reduces its threads' items, with derivatives", "", item_holdings) {
  using body = reduce_items<TestType>;
  constexpr std::size_t capacity = TestType::capacity;
  constexpr std::size_t threads = TestType::threads;
  constexpr std::size_t count = capacity - 5;
  numbers x = random_items(count, 4);
  numbers y = random_items(count, 5);
  x[3] = x[count - 1] = 5;  // Equal maxima share the derivative.
  y[0] = y[20] = nan;
  const array<> on_x(x);
  const array<> on_y(y);
  const auto gradients = array<>::poisoned(body::calls * capacity);
  const auto results = array<>::poisoned(body::calls * threads);
  run_block<typename TestType::scope>(
      TestType::shape(), body{count, on_x.data(), on_y.data(), gradients.data(), results.data()});

  const auto total = [&](const auto& term) {
    double all = 0;
    for (std::size_t i = 0; i < count; ++i) all += term(i);
    return all;
  };
  const auto check_result = [&](std::size_t call, double want) {
    INFO("call " << call);
    check_everywhere(part_of(results.read(), call * threads, threads), want);
  };
  const auto check_gradient = [&](std::size_t call, const auto& slope) {
    INFO("call " << call);
    const numbers got = part_of(gradients.read(), call * capacity, capacity);
    numbers want(capacity);
    for (std::size_t i = 0; i < count; ++i) want[i] = slope(i);
    CHECK(relative_error(got, want) < 1e-6);
    check_close(part_of(got, count, capacity - count), numbers(capacity - count));
  };

  const auto from_centre = [&](std::size_t i) { return 2 * (x[i] - 1) / count; };
  check_result(0, total([&](std::size_t i) { return (x[i] - 1) * (x[i] - 1); }) / count);
  check_gradient(0, from_centre);
  check_result(1, -total(from_centre));

  const auto error = [&](std::size_t i) { return std::isnan(y[i]) ? 0 : x[i] - y[i]; };
  check_result(2, total([&](std::size_t i) { return error(i) * error(i); }) / (count - 2));
  check_gradient(2, [&](std::size_t i) { return from_centre(i) + 8 * error(i) / (count - 2); });

  const numbers log_p = log_softmax_of(x);
  check_result(3, x[0] - log_p[0]);
  check_gradient(3, [&](std::size_t i) { return std::exp(log_p[i]); });
  check_result(4, 5);
  check_gradient(4, [&](std::size_t i) { return x[i] == 5 ? 0.5 : 0; });

  const double sum_of_x = total([&](std::size_t i) { return x[i]; });
  const double squares = total([&](std::size_t i) { return x[i] * x[i]; });
  check_result(5, squares - sum_of_x * sum_of_x / 4);
  check_gradient(5, [&](std::size_t i) { return 2 * x[i] - sum_of_x / 2; });
  check_result(6, squares);

  constexpr double last = threads - 2;
  check_result(7, last * (last + 1) * (2 * last + 1) / 6);
  const numbers by_rank = part_of(gradients.read(), 7 * capacity, capacity);
  constexpr std::size_t step = TestType::width == in_blocks ? TestType::items : 1;
  for (std::size_t rank = 0; rank < threads; ++rank)
    CHECK(by_rank[rank * step] == (rank + 1 < threads ? 2.0 * static_cast<double>(rank) : 0));
  check_result(8, (1U << threads / 8) - 1);
}

struct sum_narrow_items {
  double* results;

  LOSSFOLD_DEVICE void operator()(const warp_scope<>& warp, seat me) const {
    const bf16 items[2] = {bf16(256.0F), bf16(1.0F)};
    fp16 slopes[2] = {};
    const auto narrow = sum(warp, square{}, with_grad(items, slopes));
    const auto wide = sum(warp_scope<>{}, identity{}, 1 + 0x1p-40);
    static_assert(std::is_same_v<decltype(narrow), const float> &&
                  std::is_same_v<decltype(wide), const double>);
    const values<double, 4> found{
        {narrow, static_cast<float>(slopes[0]), wide, mean(blocked(warp, 0), square{}, items)}};
    if (me.rank < 4) results[me.rank] = found[me.rank];
  }
};

TEST_CASE("a scope computes in float or double, whatever its threads hold") {
  const auto results = array<double>::poisoned(4);
  run_block<warp_scope<>>(32, sum_narrow_items{results.data()});
  check_close(results.read(), {32 * 65537, 512, 32 + 0x1p-35, nan}, 0);
}

struct reduce_both_ways {
  double* results;

  LOSSFOLD_DEVICE void operator()(const warp_scope<>& /*warp*/, seat me) const {
    // Each state is a digit, and the result lists the digits in the order in which they were combined.
    const auto append = [](double a, double b) { return a * (b < 10 ? 10 : (b < 100 ? 100 : 10000)) + b; };
    const double states[] = {1, 2, 3, 4, 5, 6, 7, 8};
    const double shuffled = detail::reduce_in_warp(1.0 + me.rank % 8, 8, append);
    if (me.rank != 0) return;
    results[0] = shuffled;
    results[1] = detail::reduce_as_warp<8>(states, append);
  }
};

TEST_CASE("one thread combines states in the order of a warp's shuffles") {
  const auto results = array<double>::poisoned(2);
  run_block<warp_scope<>>(32, reduce_both_ways{results.data()});
  check_close(results.read(), {15372648, 15372648}, 0);
}

#if !defined(__CUDACC__)
// On a GPU, a trap would end the context, and every later test with it.
TEST_CASE("a scope traps on a wrong count, size, storage or launch") {
  using block = block_scope<32>;
  float shared[2] = {};
  const auto with_sizes = [&](index_t count, index_t size) {
    run_block<block>(32, [&](const block& scope, seat /*me*/) {
      sum(blocked(scope, count), mse{}, values{1, 2}, view(shared, size));
    });
  };
  CHECK_REJECTED("more than the scope's threads hold", with_sizes(65, 65));
  CHECK_REJECTED("is negative", with_sizes(-1, -1));
  CHECK_REJECTED("must have one size", with_sizes(2, 1));

  CHECK_REJECTED("memory that threads share", run_block<block>(32, [&](const block& scope, seat /*me*/) {
                   sum(scope, square{}, shared);
                 }));

  const auto add = [](const auto& scope, seat /*me*/) { sum(scope, square{}, 1); };
  CHECK_REJECTED("another shape of block", run_block<block>({16, 2}, add));
  CHECK_REJECTED("ends in the middle", run_block<warp_scope<8>>(12, add));
  CHECK_REJECTED("must be declared __shared__", run_block<block>(32, [&](const block& /*shared*/, seat me) {
                   block::storage local{};
                   add(block{local}, me);
                 }));
}

TEST_CASE("an executor takes the operands that device code can hold") {
  const float x[] = {1, 2};
  float dx[] = {10, 20};
  CHECK(sum(host_executor{}, square{}, with_grad(x, accumulate(dx)), grad_scale(2)) == 5);
  check_close({dx[0], dx[1]}, {14, 28}, 0);
}
#endif

}  // namespace
}  // namespace lossfold::test

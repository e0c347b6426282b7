// The kernels and losses under NVRTC, which has no host standard library. Only the last test needs a GPU.
#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <regex>
#include <set>

#include <lossfold/detail/linear/geometry.hpp>
#include <lossfold/detail/rows/geometry.hpp>
#include <lossfold/detail/segments/geometry.hpp>

#include "runtime_loss.hpp"
#include "support/executors.hpp"
#include "support/gpu.cuh"

namespace lossfold::test {
namespace {

using strings = std::vector<std::string>;

//! The first group of every match of `pattern` in the headers under `folder`.
std::set<std::string> find_in_headers(const char* folder, const char* pattern) {
  const std::regex wanted(pattern);
  std::set<std::string> found;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (!entry.is_regular_file()) continue;
    std::ifstream file(entry.path());
    const std::string text(std::istreambuf_iterator<char>(file), {});
    for (std::sregex_iterator match(text.begin(), text.end(), wanted), end; match != end; ++match)
      found.insert((*match)[1]);
  }
  return found;
}

void check_all_named(const std::set<std::string>& wanted, const strings& symbols) {
  REQUIRE(wanted.size() > 5);
  for (const std::string& name : wanted) {
    INFO(name << " is missing from this test");
    const std::string mangled = std::to_string(name.size()) + name + "I";
    CHECK(std::any_of(symbols.begin(), symbols.end(),
                      [&](const std::string& symbol) { return symbol.find(mangled) != std::string::npos; }));
  }
}

//! Returns the kernels' symbols.
strings check_compiles(const std::string& source, const strings& kernels) {
  const example::compiled_program program = example::compile(source, kernels, 90);
  for (const std::string& symbol : program.symbols) CHECK(program.cubin.find(symbol) != std::string::npos);
  return program.symbols;
}

TEST_CASE("NVRTC compiles every kernel") {
  const char* const source = R"(
    #include <lossfold/adaptors.hpp>
    #include <lossfold/cub_backend.cuh>
    #include <lossfold/detail/device/item_kernel.cuh>
    #include <lossfold/detail/heads/steps.hpp>
    #include <lossfold/detail/kernels.cuh>
    #include <lossfold/detail/torch/kernels/rescale_kernel.cuh>
    #include <lossfold/losses.hpp>
    #include <lossfold/detail/matrices/sweeps/kernels.cuh>
    #include <lossfold/matrices/kernels.hpp>
    #include <lossfold/detail/matrices/tree/interpolation_steps.hpp>
    #include <lossfold/rows.hpp>
    using namespace lossfold;
    using namespace lossfold::detail;

    using plain = call_types<mse, scaled_sum, signature<operand_of<float>, operand_of<__half>>>;
    using value_pass = plain::main_pass<backend::cub, float*>;
    using kept = call_types<decltype(masked(mse{})), as_mean,
                            signature<operand_of<float, float>, operand_of<plain_number<int>>, operand_of<bool>>>;
    using gradient_pass = kept::main_pass<backend::shared_memory, float*>;
    using summary_pass = kept::summary_pass<backend::shared_memory>;

    using labelled = row_call_types<decltype(rows(cross_entropy{})), as_mean,
                                    signature<operand_of<float, float>, operand_of<one_per_row<int>>>>;
    using row_pass_type = labelled::main_pass<backend::cub, float*>;
    using top_k = signature<operand_of<float, float>, operand_of<in_short_rows<float>, float>, operand_of<in_short_rows<int>>>;
    using gather_pass = row_call_types<decltype(rows(top_k_kl{})), scaled_sum, top_k>::main_pass<backend::cub, float*>;

    using fitted = signature<operand_of<predictor<__half, float>, float, float>, operand_of<int>>;
    using linear_pass = predictor_pass_of<call_types<mse, scaled_sum, fitted>::main_pass<backend::cub, float*>, fitted>;
    using ragged = signature<operand_of<one_per_segment<float>>, operand_of<float>, operand_of<plain_number<double>>>;
    using ragged_pass = call_types<decltype(masked(mse{})), scaled_sum, ragged>::main_pass<backend::cub, float*>;

    template <class Kernel>
    using product = product_task<bound_matrix<bound_kernel<Kernel, float>, float>, 1>;
    using points = measured_points<float, false>;
    struct clear {
      float* items;
      void operator()(index_t i) const { items[i] = 0; }
    };
  )";
  strings kernels{"flat_kernel<summary_pass>",
                  "axis_kernel<gradient_pass>",
                  "register_kernel<product<gaussian_kernel>, 3>",
                  "listed_kernel<product<inverse_distance_kernel>>",
                  "team_kernel<anterpolate_weights<float, 1>>",
                  "chunked_kernel<product<matern52_kernel>>",
                  "finalize_rows<product<gaussian_kernel>>",
                  "tensor_kernel<product<gaussian_kernel>, expanded_distances<points, 1>>",
                  "survey_matrix<bound_matrix<bound_kernel<gaussian_kernel, float>, float>>",
                  "pack_points<points>",
                  "sample_pairs<bound_matrix<bound_kernel<gaussian_kernel, float>, float>>",
                  "item_kernel<clear>",
                  "item_kernel<copy_reals<float>>",
                  "item_kernel<clear_idle_rows>",
                  "rescale_kernel<__nv_bfloat16, float>"};
  const auto add = [&](const char* list, auto count) {
    for (int id = 0; id < static_cast<int>(count); ++id)
      kernels.push_back(detail::kernel_expression(list, id));
  };
  add("elementwise_kernel_list<value_pass>", detail::elementwise_kernel_id::count);
  add("row_kernel_list<row_pass_type>", detail::row_kernel_id::count);
  kernels.push_back(detail::kernel_expression("row_kernel_list<gather_pass>",
                                              static_cast<int>(detail::row_kernel_id::team)));
  add("predictor_kernel_list<linear_pass>", detail::predictor_kernel_id::count);
  add("segment_kernel_list<segment_pass<ragged_pass, ragged, true>>", detail::segment_kernel_id::count);
  check_all_named(find_in_headers("include/lossfold",
                                  R"(__global__ void\s+(?:__launch_bounds__\((?:.*,\n)*.*\)\s+)?(\w+)\()"),
                  check_compiles(source, kernels));
}

TEST_CASE("NVRTC compiles every loss, with its constructor and two derivatives in a thread") {
  const std::vector<std::pair<std::string, int>> losses{
      {"poisson_nll{}", 2},
      {"poisson_nll<link::identity, constant::stirling>(1e-6)", 2},
      {"poisson_nll<link::softplus, constant::exact>()", 2},
      {"poisson_nll<link::log, constant::deviance>()", 2},
      {"negative_binomial_nll{}", 3},
      {"zero_inflated_poisson_nll{}", 3},
      {"zero_inflated_negative_binomial_nll{}", 4},
      {"gamma_deviance{}", 2},
      {"tweedie_deviance<link::softplus>(1.5)", 2},
      {"mse{}", 2},
      {"l1{}", 2},
      {"smooth_l1(0.5)", 2},
      {"huber(2.0)", 2},
      {"quantile(0.9)", 2},
      {"log_cosh{}", 2},
      {"gaussian_nll(1e-6, true)", 3},
      {"bce{}", 2},
      {"bce_with_logits(2.0)", 2},
      {"kl_divergence{}", 2},
      {"soft_margin{}", 2}};
  std::string source = R"(
    #include <lossfold/losses.hpp>
    #include <lossfold/thread_scope.hpp>
    using namespace lossfold;
    template <class T, class F, int... Is>
    void apply(const F& f, T* data, detail::indices<Is...>) {
      const auto [value, slope, curvature] = value_and_hessian<0>(f, data[Is]...).items;
      data[0] = value + slope + curvature;
    }
    template <class T>
    __global__ void every_loss(T* data) {
  )";
  for (const auto& [loss, arity] : losses)
    source += "apply(" + loss + ", data, detail::make_indices<" + std::to_string(arity) + ">{});\n";
  check_compiles(source + "}", {"every_loss<float>", "every_loss<double>"});
}

TEST_CASE("NVRTC compiles every row loss") {
  const char* const source = R"(
    #include <lossfold/detail/rows/evaluator.hpp>
    #include <lossfold/rows.hpp>
    using namespace lossfold;
    __global__ void every_row_loss(float* data, int label) {
      using access = detail::no_access<float, 2>;
      using context = detail::row_context<access, float, 1, detail::indices<>>;
      access row;
      context::tape tape;
      context run(row, tape, false);
      const detail::lazy_row<context, detail::operand_formula<0, float>> x{&run};
      const detail::lazy_row<context, detail::operand_formula<1, float>> y{&run};
      const cross_entropy general{cross_entropy_options{0.1}};
      *data = general(x, y, label) + general(x, y) + log_probability{}(x, label) + entropy{}(x) +
              forward_kl{2}(x, y) + reverse_kl{}(x, y) + jensen_shannon{}(x, y) + cosine_distance{1e-6}(x, y) +
              pearson_distance{}(x, y) + poisson_multinomial{0}.of_row(x, y) +
              poisson_multinomial<link::softplus>{0}.of_row(x, y, y);
    }
  )";
  check_compiles(source, {"every_row_loss"});
}

TEST_CASE("NVRTC compiles calls in a warp and in a block") {
  const char* const source = R"(
    #include <lossfold/cub_backend.cuh>
    #include <lossfold/rows.hpp>
    #include <lossfold/scopes.cuh>
    using namespace lossfold;
    template <class Scope>
    __global__ void in_scope(float* data, int count, int label) {
      __shared__ typename Scope::storage storage;
      const auto scope = striped(Scope{storage}, count);
      float own[2] = {data[threadIdx.x], data[threadIdx.x + Scope::threads]};
      const float loss = sum(scope, rows(cross_entropy{}), with_grad(own, own), label, grad_scale(0.5));
      const auto square = [](auto x) { return x * x; };
      *data = loss + reduce(scope, reducer::max{}, square, with_grad(own, accumulate(view(data, count))));
    }
  )";
  check_compiles(source, {"in_scope<warp_scope<8>>", "in_scope<block_scope<96, backend::cub>>"});
}

constexpr const char* cubic = R"(
  struct loss {
    template <class T>
    T operator()(T x, T y) const { return x * x * x - y * x; }
  };
)";

TEST_CASE("a fault in a loss's text is reported with its line") {
  CHECK_THROWS_WITH(example::compile_loss("\nstruct loss { oops; };", 90),
                    Catch::Matchers::ContainsSubstring("user.hpp(2)"));
  CHECK_THROWS_WITH(example::compile_loss("struct loss { float operator()(float x, float y) const; };", 90),
                    Catch::Matchers::ContainsSubstring("this functor cannot be differentiated"));
  CHECK(example::compile_loss(cubic, 90).symbols.size() == 6);
}

TEST_CASE("a loss compiled at run time gives its mean and gradient over any axes") {
  require_gpu();
  constexpr index_t rows = 3000;
  constexpr index_t columns = 70;
  const example::runtime_loss loss(cubic);
  const device_executor gpu{};
  float* memory = nullptr;
  cuda_ok(cudaMallocManaged(reinterpret_cast<void**>(&memory), sizeof(float) * (3 * rows * columns + rows)));
  const std::shared_ptr<float> owner(memory, cudaFree);
  float* const x = memory;
  float* const y = x + rows * columns;
  float* const dx = y + rows * columns;
  float* const means = dx + rows * columns;
  for (index_t i = 0; i < rows * columns; ++i) {
    x[i] = 1 + static_cast<float>(i % 17) / 8;
    y[i] = -static_cast<float>(i % 5);
  }

  for (const dims& shape : {dims{1, 1}, dims{rows, 1}, dims{1, columns}}) {
    INFO("into " << shape);
    loss.mean_into(gpu, view(means, shape), view<const float>(x, {rows, columns}), view(dx, {rows, columns}),
                   view<const float>(y, {rows, columns}));
    cuda_ok(cudaDeviceSynchronize());
    numbers want(shape[0] * shape[1]);
    const double count = double{rows * columns} / static_cast<double>(want.size());
    numbers slopes;
    for (index_t i = 0; i < rows * columns; ++i) {
      want[i / columns % shape[0] + i % shape[1]] += (std::pow(x[i], 3) - double{y[i]} * x[i]) / count;
      slopes.push_back((3.0 * x[i] * x[i] - y[i]) / count);
    }
    check_close(numbers(means, means + want.size()), want);
    check_close(numbers(dx, dx + rows * columns), slopes);
  }
  CHECK_REJECTED("does not broadcast", loss.mean_into(gpu, view(means, {1, 1}), view<const float>(x, {2, 3}),
                                                      view(dx, {2, 3}), view<const float>(y, {2, 4})));
}

}  // namespace
}  // namespace lossfold::test

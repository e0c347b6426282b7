//! Arrays with random layouts, and naive loops over them, for tests of shapes.
#pragma once

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "support/executors.hpp"

namespace lossfold::test {

using extents = std::vector<index_t>;

inline index_t count_of(const extents& shape) {
  return std::accumulate(shape.begin(), shape.end(), index_t{1}, std::multiplies<>());
}

//! Calls `visit(index)` at every index of `shape`, in row-major order.
template <class Visit>
void visit_indices(const extents& shape, const Visit& visit) {
  extents index(shape.size());
  for (index_t left = count_of(shape); left > 0; --left) {
    visit(index);
    for (std::size_t axis = shape.size(); axis > 0; --axis) {
      index[axis - 1] = (index[axis - 1] + 1) % shape[axis - 1];
      if (index[axis - 1] != 0) break;
    }
  }
}

//! Where the elements of an array lie in its buffer.
struct placement {
  extents shape;
  extents strides;
  index_t first = 0;
  index_t buffer_size = 0;

  //! `index` may have more axes, and is broadcast.
  [[nodiscard]] index_t offset(const extents& index) const {
    index_t result = first;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != 1) result += index[index.size() - shape.size() + axis] * strides[axis];
    }
    return result;
  }
};

template <class T>
struct tensor : placement {
  array<T> memory;
  numbers before;

  tensor(const placement& where, const numbers& items)
      : placement(where), memory(items), before(memory.read()) {}
  explicit tensor(const placement& where) : tensor(where, numbers(where.buffer_size, array<T>::poison)) {}

  [[nodiscard]] strided_view<T> operand() const { return view(memory.data() + first, shape, strides); }
  double operator[](const extents& index) const { return before[offset(index)]; }
};

//! An output's expected buffer: sums in long double, each with the size of its terms.
class expectation {
 public:
  explicit expectation(const placement& where)
      : where_(where),
        sums_(where.buffer_size, array<>::poison),
        sizes_(where.buffer_size, -1),
        terms_(where.buffer_size) {
    visit_indices(where.shape, [&](const extents& index) {
      sums_[where.offset(index)] = sizes_[where.offset(index)] = 0;
    });
  }

  void add(const extents& index, double term, double size) {
    sums_[where_.offset(index)] += term;
    sizes_[where_.offset(index)] += size;
    ++terms_[where_.offset(index)];
  }
  void add(const extents& index, double term) { add(index, term, std::abs(term)); }
  void set(const extents& index, double value, double size) {
    sums_[where_.offset(index)] = value;
    sizes_[where_.offset(index)] = size;
  }
  double operator[](const extents& index) const { return static_cast<double>(sums_[where_.offset(index)]); }

  //! Allows 16 roundings of each term, one in double for each addition, and one of the result. The gaps
  //! between elements must be untouched.
  template <class Compute, class T>
  void check(const char* name, const tensor<T>& output) const {
    const numbers got = output.memory.read();
    for (std::size_t i = 0; i < got.size(); ++i) {
      const auto want = static_cast<double>(sums_[i]);
      const double allowed =
          (16 * rounding<Compute> + terms_[i] * rounding<double>)*sizes_[i] + rounding<T> * std::abs(want);
      if (sizes_[i] < 0 ? got[i] == output.before[i] : is_within(got[i], want, allowed)) continue;
      FAIL(name << " of shape " << dims(where_.shape) << ", strides " << dims(where_.strides) << " has "
                << got[i] << " at " << i << ", not " << want);
    }
    SUCCEED();
  }

 private:
  placement where_;
  std::vector<long double> sums_;
  numbers sizes_;
  numbers terms_;
};

class layout_source {
 public:
  explicit layout_source(unsigned seed) : engine_(seed), dense_(one_in(2)) {}

  bool one_in(int n) { return below(n) == 0; }

  //! Mostly of low rank and a few thousand elements; sometimes empty, or of rank 8.
  extents space() {
    static const extents choices{1,  2,  3,   4,   5,    6,    8,    12,    16,
                                 33, 64, 182, 257, 1024, 1031, 5000, 16384, 40001};
    extents shape(one_in(6) ? below(max_rank + 1) : 1 + below(3));
    index_t room = one_in(4) ? 200000 : 20000;
    for (index_t& extent : shape) {
      const index_t most = shape.size() > 4 ? std::min<index_t>(room, 5) : room;
      extent = choices[below(std::upper_bound(choices.begin(), choices.end(), most) - choices.begin())];
      room /= extent;
    }
    std::shuffle(shape.begin(), shape.end(), engine_);
    if (!shape.empty() && one_in(25)) shape[below(static_cast<index_t>(shape.size()))] = 0;
    return shape;
  }

  //! `shape` with some extents set to 1, and perhaps without its leading ones.
  extents shrunk(extents shape) {
    for (index_t& extent : shape) extent = one_in(2) ? 1 : extent;
    while (!shape.empty() && shape[0] == 1 && one_in(2)) shape.erase(shape.begin());
    return shape;
  }

  //! Row-major and aligned in half of the trials; in the rest permuted, sliced, reversed or offset.
  placement place(const extents& shape, bool may_repeat = false) {
    std::vector<std::size_t> order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (irregular(2)) std::shuffle(order.begin(), order.end(), engine_);
    placement where{shape, shape, irregular(2) ? below(5) : 0};
    const index_t margin = where.first + 1;
    index_t stride = irregular(6) ? 2 : 1;
    for (const std::size_t axis : order) {
      const index_t extent = std::max<index_t>(shape[axis], 1);
      where.strides[axis] = stride;
      if (may_repeat && irregular(10)) {
        where.strides[axis] = 0;
      } else if (irregular(8)) {
        where.strides[axis] = -stride;
        where.first += stride * (extent - 1);
      }
      stride = stride * extent + (irregular(4) ? 1 + below(4) : 0);
    }
    where.buffer_size = stride + margin;
    return where;
  }

  template <class T>
  tensor<T> input(const extents& shape, double low, double high) {
    return input_at<T>(place(shape, true), low, high);
  }

  template <class T>
  tensor<T> input_at(const placement& where, double low, double high) {
    numbers items(where.buffer_size);
    for (double& item : items) item = std::uniform_real_distribution<double>(low, high)(engine_);
    return {where, items};
  }

 private:
  index_t below(index_t n) { return static_cast<index_t>(engine_() % static_cast<unsigned>(n)); }
  bool irregular(int n) { return !dense_ && one_in(n); }

  std::mt19937 engine_;
  bool dense_;
};

}  // namespace lossfold::test

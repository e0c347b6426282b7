//! Chebyshev interpolation between a node's proxies and its children's representatives.
//!
//! Proxies are ordinary points, rounded like any other, and the Lagrange polynomials use their rounded
//! coordinates. So every block is a plain kernel matrix, accurate however far from the origin its boxes are.
#pragma once

#include <lossfold/detail/matrices/actions.hpp>
#include <lossfold/detail/matrices/tree/nodes.hpp>

namespace lossfold::detail {

//! Marks the nodes that have proxies, for a prefix sum. An item is a node.
template <class T>
struct count_grids {
  interpolated_tree<T> tree;
  index_t* grids_before;

  LOSSFOLD_HD void operator()(index_t node) const {
    grids_before[node] = tree.has_proxies(static_cast<int>(node)) ? 1 : 0;
  }
};

//! Writes the coordinates of each grid. An item is a node.
template <class T>
struct place_proxies {
  using scratch = T[tree_axes][tuning::matrices::most_order<T>];

  interpolated_tree<T> tree;
  matrix_ref<T> representatives;

  LOSSFOLD_HD void operator()(index_t item, scratch& ticks) const {
    const auto node = static_cast<int>(item);
    if (!tree.has_proxies(node)) return;
    const box<T>& bounds = tree.nodes[node].bounds;
    for (int axis = team::lane(); axis < representatives.columns; axis += team::lanes())
      spread(ticks[axis], bounds.low[axis], bounds.high[axis]);
    team::synchronize();
    const index_t first = tree.representatives_of(node).first;
    for (int proxy = team::lane(); proxy < tree.proxies; proxy += team::lanes()) {
      for (int axis = 0, rest = proxy; axis < representatives.columns; ++axis, rest /= tree.order)
        representatives(first + proxy, axis) = ticks[axis][rest % tree.order];
    }
  }

 private:
  //! Places the Chebyshev nodes of one axis, and keeps them distinct after rounding. If an edge spans too few
  //! floating-point numbers, each of those becomes a node, so interpolation is exact.
  LOSSFOLD_HD void spread(T* ticks, double low, double high) const {
    constexpr T least_step = stl::numeric_limits<T>::min() / stl::numeric_limits<T>::epsilon();
    for (int k = 0; k < tree.order; ++k) {
      const double fraction = 1 - lossfold::cos(pi * (k + 0.5) / tree.order);
      ticks[k] = static_cast<T>(low + (high / 2 - low / 2) * fraction);
      if (k > 0)
        ticks[k] = lossfold::max(ticks[k], lossfold::max(next(ticks[k - 1]), ticks[k - 1] + least_step));
    }
  }

  static LOSSFOLD_HD float next(float x) { return ::nextafterf(x, stl::numeric_limits<float>::max()); }
  static LOSSFOLD_HD double next(double x) { return ::nextafter(x, stl::numeric_limits<double>::max()); }
};

//! A team's table of one grid's Lagrange polynomials along each axis, at a chunk of representatives.
template <class T>
class basis_table {
  static constexpr int most_order = tuning::matrices::most_order<T>;
  static constexpr int chunk = 512 / sizeof(T);

 public:
  //! Fills the table and calls `body(range)`, for each chunk of the representatives of the `wanted` children
  //! of `node`.
  template <class Wanted, class Body>
  LOSSFOLD_HD void for_each_chunk(const interpolated_tree<T>& tree, int node, const Wanted& wanted,
                                  const Body& body) {
    read_grid(tree, tree.representatives_of(node).first);
    for (int child = tree.nodes[node].first_child, end = child + 2; child < end; ++child) {
      if (!wanted(child)) continue;
      const point_range all = tree.representatives_of(child);
      for (int done = 0; done < all.count; done += chunk) {
        const point_range part{all.first + done, static_cast<int>(least(all.count - done, chunk))};
        team::synchronize();
        for (int i = team::lane(); i < tree_axes * part.count; i += team::lanes())
          evaluate(tree, part.first, i % part.count, i / part.count);
        team::synchronize();
        body(part);
      }
    }
  }

  //! The values of polynomial `k` at each representative of the chunk.
  [[nodiscard]] LOSSFOLD_HD const T* values_of(int axis, int k) const { return values_[axis][k]; }

 private:
  //! Differences are measured in quarters of the edge, so their products stay near 1 and cannot overflow.
  LOSSFOLD_HD void read_grid(const interpolated_tree<T>& tree, index_t first) {
    for (int i = team::lane(); i < tree.representatives.columns * tree.order; i += team::lanes()) {
      const int axis = i / tree.order;
      const int k = i % tree.order;
      const index_t pitch = axis == 0 ? 1 : (axis == 1 ? tree.order : tree.order * tree.order);
      const auto tick = [&](int j) { return tree.representatives(first + j * pitch, axis); };
      const T unit = 4 / (tick(tree.order - 1) - tick(0));
      T product = 1;
      for (int j = 0; j < tree.order; ++j) product *= j == k ? 1 : (tick(k) - tick(j)) * unit;
      ticks_[axis][k] = tick(k);
      factors_[axis][k] = 1 / product;
      if (k == 0) units_[axis] = unit;
    }
  }

  LOSSFOLD_HD void evaluate(const interpolated_tree<T>& tree, index_t first, int i, int axis) {
    values_[axis][0][i] = 1;
    if (axis >= tree.representatives.columns) return;
    const T x = tree.representatives(first + i, axis);
    T before = 1;
    for (int k = 0; k < tree.order; ++k) {
      values_[axis][k][i] = factors_[axis][k] * before;
      before *= (x - ticks_[axis][k]) * units_[axis];
    }
    T after = 1;
    for (int k = tree.order - 1; k >= 0; --k) {
      values_[axis][k][i] *= after;
      after *= (x - ticks_[axis][k]) * units_[axis];
    }
  }

  T ticks_[tree_axes][most_order];
  T factors_[tree_axes][most_order];
  T units_[tree_axes];
  T values_[tree_axes][most_order][chunk + 1];  // The odd stride avoids bank conflicts.
};

//! One level of the upward pass. An item is a node, whose proxies take over its children's weights.
template <class T, int Width>
struct anterpolate_weights {
  using scratch = basis_table<T>;

  interpolated_tree<T> tree;
  int first_node;
  values<T, Width>* weights;

  LOSSFOLD_HD void operator()(index_t item, scratch& basis) const {
    const int node = first_node + static_cast<int>(item);
    if (!tree.has_proxies(node)) return;
    values<T, Width>* const own = weights + tree.representatives_of(node).first;
    for (int proxy = team::lane(); proxy < tree.proxies; proxy += team::lanes()) own[proxy] = {};
    basis.for_each_chunk(
        tree, node, [](int /*child*/) { return true; },
        [&](const point_range& part) {
          const values<T, Width>* const given = weights + part.first;
          for (int proxy = team::lane(); proxy < tree.proxies; proxy += team::lanes()) {
            const T* const x = basis.values_of(0, proxy % tree.order);
            const T* const y = basis.values_of(1, proxy / tree.order % tree.order);
            const T* const z = basis.values_of(2, proxy / tree.order / tree.order);
            values<T, Width> sum{};
            for (int i = 0; i < part.count; ++i) sum = sum + given[i] * (x[i] * y[i] * z[i]);
            own[proxy] = own[proxy] + sum;
          }
        });
  }
};

//! One level of the downward pass: the sums at a node's proxies are interpolated, and added to those of its
//! children's representatives. Nodes whose block has no rows are skipped. An item is a node.
template <class T, int Width>
struct interpolate_sums {
  using scratch = basis_table<T>;

  interpolated_tree<T> tree;
  const listed_block* blocks;
  int first_node;
  values<T, Width>* sums;

  LOSSFOLD_HD void operator()(index_t item, scratch& basis) const {
    const int node = first_node + static_cast<int>(item);
    const auto is_swept = [&](int some) { return blocks[some].rows > 0; };
    if (!tree.has_proxies(node) || !is_swept(node)) return;
    const values<T, Width>* const own = sums + tree.representatives_of(node).first;
    basis.for_each_chunk(tree, node, is_swept, [&](const point_range& part) {
      for (int i = team::lane(); i < part.count; i += team::lanes()) {
        values<T, Width> sum{};
        for (int proxy = 0, z = 0; proxy < tree.proxies; ++z) {
          for (int y = 0; y < tree.order && proxy < tree.proxies; ++y) {
            values<T, Width> line{};
            for (int x = 0; x < tree.order; ++x) line = line + own[proxy++] * basis.values_of(0, x)[i];
            sum = sum + line * (basis.values_of(1, y)[i] * basis.values_of(2, z)[i]);
          }
        }
        sums[part.first + i] = sums[part.first + i] + sum;
      }
    });
  }
};

}  // namespace lossfold::detail

//! `head_view`, the operand that `linear` makes of a matrix product, and its check.
#pragma once

#include <type_traits>

#include <lossfold/detail/call/describe.hpp>
#include <lossfold/detail/heads/call_data.hpp>

namespace lossfold::detail {

//! A layout that remembers its element type. A default one stands for no array.
struct typed_layout : layout {
  item_type type = item_type::float32;
  bool adds = false;
};

template <class View>
typed_layout typed_layout_of(const View& array, const char* name) {
  using element = std::remove_const_t<typename View::element_type>;
  static_assert(is_flat_view<View> || is_strided_view<View>, "lossfold: a head's arrays must be plain ones");
  static_assert(is_real<in_memory_t<element>>,
                "lossfold: a head's arrays must hold float, double, float16, bfloat16, __half or "
                "__nv_bfloat16");
  return {layout_of(array, {name}), item_type_of<in_memory_t<element>>(), accumulates<element>};
}

//! An array of a call whose operands have two axes.
inline any_matrix matrix_of(const layout& array, item_type type) {
  if (!array.is_array()) return {};
  return {const_cast<void*>(array.data),     type,
          aligned_extent(array.shape, 0, 2), aligned_extent(array.shape, 1, 2),
          aligned_stride(array, 0, 2),       aligned_stride(array, 1, 2)};
}

template <class T>
strided_view<T> view_of(const any_matrix& array) {
  return view(static_cast<T*>(array.data), {array.rows, array.columns},
              {array.row_stride, array.column_stride});
}

struct head_arrays {
  typed_layout hidden;
  typed_layout weight;
  typed_layout bias;
  typed_layout by_hidden;
  typed_layout by_weight;
  typed_layout by_bias;
  index_t chunk_rows = 0;
};

//! Throws unless the head's own shapes agree.
inline void check_head(const head_arrays& head) {
  const auto& [hidden, weight, bias, by_hidden, by_weight, by_bias, chunk_rows] = head;
  for (const layout* array : {&hidden, &weight, &bias, &by_hidden, &by_weight, &by_bias})
    check_layout(*array);
  if (hidden.shape.rank() != 2 || weight.shape.rank() != 2 || hidden.shape[1] != weight.shape[1]) {
    reject("linear's hidden state and weight must have shapes (rows, features) and (classes, features), not ",
           hidden.shape, " and ", weight.shape);
  }
  const auto check_shape = [](const layout& array, const dims& shape) {
    if (array.is_array() && array.shape != shape)
      reject(array.name, " has shape ", array.shape, ", but needs ", shape);
  };
  check_shape(bias, {weight.shape[0]});
  check_shape(by_hidden, hidden.shape);
  check_shape(by_weight, weight.shape);
  check_shape(by_bias, {weight.shape[0]});
}

//! `Operand` is the type of the matrices that `Products` multiplies. The head has gradients if it `Learns`.
template <class Products, class Operand, bool Learns>
struct head_view : head_base {
  using logit = std::conditional_t<std::is_same_v<Operand, double>, double, float>;
  using slope = std::conditional_t<written_slope_type(item_type_of<Operand>()) == item_type_of<Operand>(),
                                   Operand, logit>;
  using learning = head_view<Products, Operand, true>;
  static constexpr bool learns = Learns;
  static constexpr bool on_device = Products::on_device;

  Products products;
  head_arrays arrays;

  //! The same head, which takes at most this many rows at a time. Fewer need less memory, and more time.
  [[nodiscard]] head_view in_chunks_of(index_t rows) const {
    if (rows < 1) reject("a chunk needs at least 1 row, not ", rows);
    head_view limited = *this;
    limited.arrays.chunk_rows = rows;
    return limited;
  }

  template <class Executor>
  [[nodiscard]] LOSSFOLD_LOCAL head_layer layer(const Executor& executor, std::size_t position) const {
    const auto multiply = [this, &executor](const any_matrix& result, const any_matrix& a,
                                            const any_matrix& b, bool adds) {
      products(executor, view_of<logit>(result), view_of<const Operand>(a), view_of<const Operand>(b), adds);
    };
    // A vector is a column, with a row for each class.
    const auto matrix = [](const typed_layout& array) {
      const any_matrix found = matrix_of(array, array.type);
      return array.shape.rank() == 1 ? found.transposed() : found;
    };
    const auto output = [&](const typed_layout& array) { return head_output{matrix(array), array.adds}; };
    return {{multiply, item_type_of<Operand>(), Products::alignment},
            matrix(arrays.hidden),
            matrix(arrays.weight),
            matrix(arrays.bias),
            output(arrays.by_hidden),
            output(arrays.by_weight),
            output(arrays.by_bias),
            position};
  }
};

template <class Products, class Operand, bool Learns>
struct argument_traits<head_view<Products, Operand, Learns>> {
  using head = head_view<Products, Operand, Learns>;
  using element = typename head::logit;
  using type = operand_of<element, std::conditional_t<Learns, typename head::slope, void>>;
  static constexpr bool flat = false;
};

//! The logits' layout. Like an iterator's, it has no address.
template <class Products, class Operand, bool Learns>
layout layout_of(const head_view<Products, Operand, Learns>& head, array_name name) {
  check_head(head.arrays);
  const dims shape{head.arrays.hidden.shape[0], head.arrays.weight.shape[0]};
  layout logits = layout_of(view(static_cast<const float*>(nullptr), shape), name);
  logits.is_iterator = true;
  return logits;
}

}  // namespace lossfold::detail

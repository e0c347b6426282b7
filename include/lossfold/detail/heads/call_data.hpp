//! What the driver of heads (driver.hpp) takes: a call with its heads, as type-erased matrices.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include <lossfold/detail/heads/any_matrix.hpp>

namespace lossfold::detail {

struct head_output {
  any_matrix array;  //!< It does not exist if it is not wanted.
  bool adds = false;
  item_type computed = item_type::float32;  //!< For an output of the loss, the type in which that writes it.
};

//! How a head multiplies matrices.
struct matrix_products {
  //! `result = a b`, or `result += a b` if `adds`. No matrix is empty. `result` is row-major, and `a` and `b`
  //! are row-major or column-major.
  std::function<void(const any_matrix& result, const any_matrix& a, const any_matrix& b, bool adds)> multiply;
  item_type operand;  //!< The type of `a` and `b`. `result` has its `sum_type_of`.
  //! Addresses, pitches, and the numbers of classes and features are multiples of this many elements.
  index_t alignment;
};

//! The operand `hidden weight^T + bias`.
struct head_layer {
  matrix_products products;
  any_matrix hidden;  //!< Rows by features.
  any_matrix weight;  //!< Classes by features.
  any_matrix bias;    //!< Classes by 1, if it exists.
  head_output by_hidden;
  head_output by_weight;
  head_output by_bias;
  std::size_t position;  //!< Among the loss's operands.

  [[nodiscard]] bool learns() const {
    return by_hidden.array.exists() || by_weight.array.exists() || by_bias.array.exists();
  }
};

//! The type in which the loss writes slopes. Those for float16 products are scaled before they are rounded.
constexpr item_type written_slope_type(item_type operand) {
  return operand == item_type::float16 ? item_type::float32 : operand;
}

struct head_call {
  index_t rows;
  std::vector<head_layer> layers;
  //! The loss's operands. Each has all the rows, or one that they share, or does not exist, as for a head.
  std::vector<any_matrix> inputs;
  //! Its results and gradients. Each has all the rows, or one that is their sum, or does not exist.
  std::vector<head_output> outputs;
  //! Unless null, one number for each row. It is zero only for rows that the loss drops by itself.
  const float* keep = nullptr;
  index_t chunk_rows = 0;  //!< The most rows in a chunk, or 0 to leave that to the driver.
};

//! The loss's arrays for some of the rows, at the same positions as in the `head_call`. None has an order.
struct head_piece {
  std::vector<any_matrix> inputs;   //!< With each head's logits at its position.
  std::vector<any_matrix> outputs;  //!< The loss must overwrite these.
  //! It must overwrite these too, with the gradient by the logits at the same position. Each may be the same
  //! array as those logits, and exists only for a head that has a gradient.
  std::vector<any_matrix> slopes;
};

}  // namespace lossfold::detail

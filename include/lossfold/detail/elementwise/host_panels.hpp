//! Cache blocking for transposed arrays on the CPU. One block of such an array would touch a cache line for
//! each element, and use little of it. So the array is copied through a panel: a buffer of several
//! neighbouring blocks, which together use those lines fully.
//!
//! Where a block holds several short lines, a panel also joins those of a broadcast or sliced operand.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include <lossfold/detail/elementwise/host_planner.hpp>
#include <lossfold/detail/host/simd.hpp>

namespace lossfold::detail {

//! Up to `most_blocks` blocks of one array, which are consecutive along the cross axis, or the lines of one.
class panel {
 public:
  static constexpr int most_blocks = 32;
  //! The elements from one block to the next. The padding keeps the blocks out of each other's cache sets.
  static constexpr int pitch = host_block + 16;

  panel(int index, void* data, const loop_nest::array& array, const host_plan& plan, bool is_added_to)
      : index_(index),
        is_read_(!array.stored || is_added_to),
        is_stored_(array.stored),
        element_size_(array.element_size),
        along_(array.strides[plan.vector_axis] * element_size_),
        across_(array.strides[plan.lines > 1 ? 1 : plan.cross_axis] * element_size_),
        array_(static_cast<std::byte*>(data)),
        blocks_(new std::byte[(plan.lines > 1 ? 1 : most_blocks) * pitch * element_size_]) {}

  //! Which of the pass's arrays it stands for.
  [[nodiscard]] int index() const { return index_; }
  [[nodiscard]] void* data() const { return blocks_.get(); }

  //! Holds `blocks` blocks of `size` elements, from `offset` on. They are read now, unless the pass
  //! overwrites them.
  void open(index_t offset, int blocks, int size) {
    first_ = array_ + offset * element_size_;
    count_ = blocks;
    size_ = size;
    if (is_read_) copy(false);
  }

  //! Reads `lines` lines of `length` elements from `offset` on, and lays them end to end.
  void join(index_t offset, int lines, int length) {
    std::byte* const first = array_ + offset * element_size_;
    if (first == first_ && lines <= count_) return;  // A broadcast row is copied only once.
    first_ = first;
    count_ = lines;
    size_ = length;
    with_element_size([&](auto size) { join_lines<size>(); });
  }

  //! Writes a destination's blocks back to its array.
  void close() const {
    if (is_stored_) copy(true);
  }

 private:
  template <class Use>
  void with_element_size(const Use& use) const {
    if (element_size_ == 1) return use(std::integral_constant<index_t, 1>{});
    if (element_size_ == 2) return use(std::integral_constant<index_t, 2>{});
    if (element_size_ == 4) return use(std::integral_constant<index_t, 4>{});
    use(std::integral_constant<index_t, 8>{});
  }

  LOSSFOLD_OUT_OF_LINE void copy(bool stores) const {
    with_element_size(
        [&](auto size) { stores ? copy_elements<size, true>() : copy_elements<size, false>(); });
  }

  template <index_t Size>
  void join_lines() const {
    constexpr index_t least_memcpy = 8;  // Elements, which pay for the call.
    const index_t along = along_;
    const index_t across = across_;
    const index_t length = size_;
    const std::byte* const first = first_;
    std::byte* to = blocks_.get();
    for (index_t line = 0, lines = count_; line < lines; ++line, to += length * Size) {
      const std::byte* const from = first + line * across;
      if (along == Size && length >= least_memcpy) {
        std::memcpy(to, from, static_cast<std::size_t>(length * Size));
      } else {
        for (index_t i = 0; i < length; ++i) std::memcpy(to + i * Size, from + i * along, Size);
      }
    }
  }

  template <index_t Size, bool Stores>
  void copy_elements() const {
    constexpr int lookahead = 8;
    const index_t along = along_;
    const index_t across = across_;
    const int count = count_;
    std::byte* line = first_;
    std::byte* const blocks = blocks_.get();
    for (int i = 0; i < size_; ++i, line += i < size_ ? along : 0) {
      for (const int block : {0, count / 2, count - 1})
        prefetch(reinterpret_cast<std::uintptr_t>(line) + lookahead * along + block * across);
      LOSSFOLD_UNROLL
      for (index_t block = 0; block < count; ++block) {
        std::byte* const inside = blocks + (block * pitch + i) * Size;
        std::byte* const outside = line + block * across;
        std::memcpy(Stores ? outside : inside, Stores ? inside : outside, Size);
      }
    }
  }

  int index_;
  bool is_read_;
  bool is_stored_;
  index_t element_size_;
  index_t along_;  // The array's strides, in bytes.
  index_t across_;
  std::byte* array_;
  std::unique_ptr<std::byte[]> blocks_;
  std::byte* first_ = nullptr;
  int count_ = 0;
  int size_ = 0;
};

//! A panel for each array of a pass that needs one, and ports in which those arrays point to their panels.
class panel_set {
 public:
  //! `accumulates` says for each channel whether the pass adds to its destination.
  LOSSFOLD_OUT_OF_LINE panel_set(const loop_nest& nest, const host_plan& plan, const port* ports,
                                 bool stores_value, const bool* accumulates)
      : ports_(ports) {
    if (plan.cross_axis < 0 && plan.lines == 1) return;
    redirected_.assign(ports, ports + nest.arrays.size());
    ports_ = redirected_.data();
    for (std::size_t i = stores_value ? 0 : 1; i < nest.arrays.size(); ++i) {
      const bool has_planes = nest.arrays[i].stored && ports[i].whole != 0;
      const bool needs_panel = plan.lines > 1
                                   ? has_broken_lines(nest, nest.arrays[i])
                                   : is_transposed(nest.arrays[i], plan.vector_axis, plan.cross_axis);
      if (has_planes || !needs_panel) continue;
      const bool is_added_to = nest.arrays[i].stored && accumulates[i];
      redirected_[i].data =
          panels_.emplace_back(static_cast<int>(i), ports[i].data, nest.arrays[i], plan, is_added_to).data();
    }
  }

  [[nodiscard]] const port* ports() const { return ports_; }
  [[nodiscard]] bool empty() const { return panels_.empty(); }

  //! Call before each block. It redirects the block's offsets and strides into the panels, and refills them
  //! when they are used up. `run` blocks, this one included, are consecutive along the cross axis.
  LOSSFOLD_OUT_OF_LINE void enter(index_t* offsets, index_t* strides, int size, index_t run) {
    if (done_ == held_) {
      held_ = static_cast<int>(std::min<index_t>(run, panel::most_blocks));
      done_ = 0;
      for (panel& each : panels_) each.open(offsets[each.index()], held_, size);
    }
    for (const panel& each : panels_) {
      offsets[each.index()] = index_t{done_} * panel::pitch;
      strides[each.index()] = 1;
    }
  }

  //! As `enter`, for a block of several lines. It needs no `leave`.
  LOSSFOLD_OUT_OF_LINE void join(index_t* offsets, index_t* strides, int lines, int length) {
    for (panel& each : panels_) {
      each.join(std::exchange(offsets[each.index()], 0), lines, length);
      strides[each.index()] = 1;
    }
  }

  //! Call after each block. It writes the panels back once they are used up.
  LOSSFOLD_OUT_OF_LINE void leave() {
    if (++done_ < held_) return;
    for (const panel& each : panels_) each.close();
  }

 private:
  const port* ports_;
  std::vector<port> redirected_;
  std::vector<panel> panels_;
  int held_ = 0;
  int done_ = 0;
};

}  // namespace lossfold::detail

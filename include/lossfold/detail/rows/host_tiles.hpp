//! Moves rows between their arrays and the tiles on which the CPU's loops run. It knows no functor, so a
//! program compiles it once for each compute type.
//!
//! A tile has `steps` lines of `lanes` elements each. The lanes are a whole number of *spans*, and a span is
//! a whole number of vectors on any CPU, so no loop ends in scalar steps. A tile lies in one of two ways:
//! - *along* one row, whose elements fill one span after another;
//! - *across* neighbouring rows, each of which has a lane of its own.
//!
//! Padding repeats the last element or the last row, so a user's function sees no number that the rows lack.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <type_traits>

#include <lossfold/detail/host/block.hpp>
#include <lossfold/detail/host/parallel.hpp>
#include <lossfold/detail/host/transpose.hpp>
#include <lossfold/detail/rows/formula.hpp>
#include <lossfold/detail/rows/host_planner.hpp>

LOSSFOLD_BEGIN_FUNCTOR_LOOPS
namespace lossfold::detail {

//! Refers to a function object, which must outlive it.
template <class... Arguments>
class callback {
 public:
  template <class F>
  callback(const F& f)
      : object_(&f),
        call_([](const void* object, Arguments... all) { (*static_cast<const F*>(object))(all...); }) {}

  void operator()(Arguments... all) const { call_(object_, all...); }

 private:
  const void* object_;
  void (*call_)(const void*, Arguments...);
};

//! `load_block` for a port of type `Source`.
template <class T, class Source>
const T* load_run(const port& from, index_t offset, index_t stride, int size, T* copy) {
  if constexpr (std::is_same_v<Source, const T*>) {
    if (stride == 1) return typed<Source>(from) + offset;
  }
  const T* items = nullptr;
  run_vectorized(
      [&]() LOSSFOLD_IN_LOOP { items = load_block(typed<Source>(from), offset, stride, size, copy); });
  return items;
}

template <class T, class Destination>
void store_run(const port& to, index_t offset, index_t stride, int size, const T* items) {
  run_vectorized([=, &to]() LOSSFOLD_IN_LOOP {
    store_block(typed<Destination>(to), offset, stride, size,
                [items](int i) LOSSFOLD_IN_LOOP { return items[i]; });
  });
}

//! How to read a pass's operands and write its gradients. The ports of each kind are consecutive.
template <class T>
struct row_movers {
  using loader = const T* (*)(const port&, index_t, index_t, int, T*);
  using storer = void (*)(const port&, index_t, index_t, int, const T*);

  const loader* loaders;  //!< Null for an operand that is not a whole row.
  int operands;
  int first_operand;
  const storer* storers;
  int gradients;
  int first_gradient;
};

//! Rows that are evaluated together: one, or if tiles lie across rows, neighbours along the fastest axis.
struct row_batch {
  index_t task;  //!< Of the first row. Each further row has the next one.
  index_t row;
  int rows;
  const index_t* offsets;  //!< Of the first row, in each array.
};

//! Copies `size` items, and repeats the last to the end of its span. They may be in place already. It writes
//! whole spans, since a CPU stalls if it loads a vector that it has just stored in pieces.
template <class T>
void copy_padded(const T* items, int size, T* copy) {
  run_vectorized([=]() LOSSFOLD_IN_LOOP {
    const int whole = size & -row_span;
    const int copied = items == copy ? 0 : whole;
    LOSSFOLD_PADDED_LOOP
    for (int i = 0; i < copied; ++i) copy[i] = items[i];
    const int rest = size - whole;
    if (rest == 0) return;
    const T* const from = items + whole;
    T* const to = copy + whole;
    const T last = items[size - 1];
    LOSSFOLD_ONE_SPAN_LOOP
    for (int i = 0; i < row_span; ++i) to[i] = i < rest ? from[i] : last;
  });
}

//! Where the next tile lies in one array. Loops prefetch a little of it at each step, so that memory is busy
//! while they compute.
struct next_tile {
  std::uintptr_t first;
  index_t by_step;  //!< In bytes.
  index_t by_lane;

  LOSSFOLD_IN_LOOP void prefetch_span(int step, int span) const {
    prefetch(first + step * by_step + span * by_lane);
  }
};

//! One thread's current tile of a batch.
template <class T>
class row_tiles {
 public:
  //! The distance between two arrays of a tile's size. The padding keeps them out of each other's cache sets.
  static constexpr int pitch = most_in_tile + 5 * row_span;

  //! The threads are for the chunks of a long row.
  // NOLINTNEXTLINE(*-member-init): `start` sets the rest
  LOSSFOLD_OUT_OF_LINE row_tiles(const row_pass_data& data, const row_movers<T>& movers, bool is_across,
                                 int thread_limit)
      : data_(data),
        movers_(movers),
        buffers_(new buffer[movers.operands + movers.gradients + 1]),
        thread_limit_(thread_limit),
        is_across_(is_across) {}

  void start(const row_batch& batch) {
    batch_ = batch;
    most_size_ = is_across_ ? std::min(most_in_tile / lanes(), most_steps_across) : row_block;
    move_to(0);
  }

  [[nodiscard]] bool is_across() const { return is_across_; }
  [[nodiscard]] index_t length() const { return data_.nest.length; }
  [[nodiscard]] int lanes() const { return padded_size(batch_.rows); }
  [[nodiscard]] int steps() const { return is_across_ ? size_ : padded_size(size_) / row_span; }

  //! The tile has `size()` elements of each row, from index `first()` on.
  [[nodiscard]] index_t first() const { return first_; }
  [[nodiscard]] int size() const { return size_; }

  //! How far the index in the row moves from one step to the next, and from one lane to the next.
  [[nodiscard]] int index_by_step() const { return is_across_ ? 1 : row_span; }
  [[nodiscard]] int index_by_lane() const { return is_across_ ? 0 : 1; }

  //! Calls `visit(tile)` for each tile of the batch: in order within a chunk, and chunks in parallel.
  LOSSFOLD_OUT_OF_LINE void for_each(callback<row_tiles&> visit) {
    if (length() <= host_row_chunk) return visit_chunk(0, visit);
    parallel_for(thread_limit_, ceil_div(length(), host_row_chunk), length(), [&](index_t chunk) {
      row_tiles part(data_, movers_, is_across_, 1);
      part.start(batch_);
      part.visit_chunk(chunk * host_row_chunk, visit);
    });
  }

  //! Loads those `operands` that the tile lacks. So rows of one tile are converted only once, however many
  //! sweeps read them.
  LOSSFOLD_OUT_OF_LINE void hold(operand_mask operands) {
    for (int i = 0; i < movers_.operands; ++i) {
      if (((operands & ~held_) >> i & 1U) != 0) inputs_[i] = is_across_ ? load_across(i) : load_along(i);
    }
    held_ |= operands;
  }

  [[nodiscard]] const T* input(int operand) const { return inputs_[operand]; }

  //! The next tile of the first two operands that differ from row to row.
  [[nodiscard]] LOSSFOLD_OUT_OF_LINE values<next_tile, 2> next_inputs() const {
    values<next_tile, 2> found{{next_in(0, false), next_in(0, false)}};
    for (int i = 0, count = 0; i < movers_.operands && count < 2; ++i) {
      const int array = movers_.first_operand + i;
      if (movers_.loaders[i] != nullptr && data_.strides[array].across[0] != 0)
        found[count++] = next_in(array, true);
    }
    return found;
  }

  [[nodiscard]] LOSSFOLD_OUT_OF_LINE next_tile next_gradient() const {
    return next_in(movers_.first_gradient, data_.ports[movers_.first_gradient].part == role::store);
  }

  //! The first gradient of the tile. The others follow, `pitch` apart.
  [[nodiscard]] T* gradients() const { return buffers_[movers_.operands + 1].items; }

  void zero_gradients() const {
    run_vectorized(
        [first = gradients(), count = movers_.gradients, size = steps() * lanes()]() LOSSFOLD_IN_LOOP {
          for (T* slopes = first; slopes < first + count * pitch; slopes += pitch) {
            std::fill_n(slopes, row_span, T(0));  // A constant count spares a short row the call of memset.
            if (size > row_span) std::fill(slopes + row_span, slopes + size, T(0));
          }
        });
  }

  LOSSFOLD_OUT_OF_LINE void store_gradients() const {
    for (int i = 0; i < movers_.gradients; ++i) {
      const port& target = data_.ports[movers_.first_gradient + i];
      if (target.part == role::store) store(i);
      if (target.part == role::per_output) add_to_tasks(typed<double*>(target), gradients() + i * pitch);
    }
  }

  //! Stores zero gradients for the whole batch.
  void clear_gradients() {
    for_each([](row_tiles& tile) {
      tile.zero_gradients();
      tile.store_gradients();
    });
  }

 private:
  struct buffer {
    alignas(host_cache_line) T items[pitch];
  };

  //! Where the tile lies in one array.
  struct place {
    const port& array;
    index_t offset;
    index_t along;
    index_t across;
  };

  [[nodiscard]] place place_in(int array) const {
    const row_strides& strides = data_.strides[array];
    return {data_.ports[array], batch_.offsets[array] + first_ * strides.along, strides.along,
            strides.across[0]};
  }

  //! Whether the tile is one run of memory, row after row.
  [[nodiscard]] bool is_dense(const place& where) const { return where.along == 1 && where.across == size_; }
  [[nodiscard]] T* staging() const { return buffers_[movers_.operands].items; }

  [[nodiscard]] next_tile next_in(int array, bool is_wanted) const {
    if (!is_wanted) return {reinterpret_cast<std::uintptr_t>(this), 0, 0};
    const place now = place_in(array);
    const index_t bytes = data_.arrays[array].where.element_size;
    const index_t offset = first_ + size_ < length() ? now.offset + size_ * now.along
                                                     : batch_.offsets[array] + batch_.rows * now.across;
    return {reinterpret_cast<std::uintptr_t>(now.array.data) + offset * bytes,
            bytes * (!is_across_ || is_dense(now) ? lanes() : now.along), bytes};
  }

  void move_to(index_t first) {
    first_ = first;
    size_ = static_cast<int>(std::min<index_t>(length() - first, most_size_));
    held_ = 0;
  }

  void visit_chunk(index_t begin, callback<row_tiles&> visit) {
    for (index_t first = begin; first < std::min(begin + host_row_chunk, length()); first += most_size_) {
      if (first != first_) move_to(first);
      visit(*this);
    }
  }

  [[nodiscard]] const T* load_along(int operand) const {
    const place from = place_in(movers_.first_operand + operand);
    T* const copy = buffers_[operand].items;
    const T* const items = movers_.loaders[operand](from.array, from.offset, from.along, size_, copy);
    if (size_ % row_span == 0) return items;
    copy_padded(items, size_, copy);
    return copy;
  }

  [[nodiscard]] const T* load_across(int operand) const {
    const place from = place_in(movers_.first_operand + operand);
    const auto load = movers_.loaders[operand];
    T* const copy = buffers_[operand].items;
    const int rows = batch_.rows;
    if (is_dense(from)) {
      transpose(load(from.array, from.offset, 1, rows * size_, staging()), size_, copy, lanes(), rows, size_);
      for (T* line = copy; rows < lanes() && line < copy + size_ * lanes(); line += lanes())
        copy_padded(line, rows, line);
    } else {
      for (int step = 0; step < size_; ++step) {
        T* const line = copy + step * lanes();
        copy_padded(load(from.array, from.offset + step * from.along, from.across, rows, line), rows, line);
      }
    }
    return copy;
  }

  void store(int gradient) const {
    const place to = place_in(movers_.first_gradient + gradient);
    const auto write = movers_.storers[gradient];
    const T* const slopes = gradients() + gradient * pitch;
    if (!is_across_) {
      write(to.array, to.offset, to.along, size_, slopes);
    } else if (is_dense(to)) {
      transpose(slopes, lanes(), staging(), size_, size_, batch_.rows);
      write(to.array, to.offset, 1, batch_.rows * size_, staging());
    } else {
      for (int step = 0; step < size_; ++step)
        write(to.array, to.offset + step * to.along, to.across, batch_.rows, slopes + step * lanes());
    }
  }

  //! Adds a gradient that is summed over rows to the `scratch` of each row's task.
  void add_to_tasks(double* scratch, const T* slopes) const {
    const int stride = is_across_ ? lanes() : 1;
    for (int lane = 0; lane < batch_.rows; ++lane) {
      double* const sums = scratch + (batch_.task + lane) * length() + first_;
      if (batch_.row == batch_.task) std::fill_n(sums, size_, 0.0);
      for (int i = 0; i < size_; ++i) sums[i] += slopes[i * stride + lane];
    }
  }

  const row_pass_data& data_;
  const row_movers<T>& movers_;
  std::unique_ptr<buffer[]> buffers_;  //!< The operands, the staging buffer, and then the gradients.
  int thread_limit_;
  bool is_across_;

  row_batch batch_;
  int most_size_;
  index_t first_;
  int size_;
  operand_mask held_;
  const T* inputs_[8 * sizeof(operand_mask)];
};

//! Read and write the numbers at one place of arrays that are `pitch` apart.
template <class T, int... Is>
LOSSFOLD_IN_LOOP inline values<T, sizeof...(Is)> read_parts(const T* first, int pitch,
                                                            indices<Is...> /*parts*/) {
  return {{first[Is * pitch]...}};
}

template <class T, int Count, int... Is>
LOSSFOLD_IN_LOOP inline void write_parts(T* first, int pitch, const values<T, Count>& parts,
                                         indices<Is...> /*parts*/) {
  ((first[Is * pitch] = parts[Is]), ...);
}

template <int Count, class T>
LOSSFOLD_IN_LOOP inline values<T, Count> read_parts(const T* first, int pitch) {
  return read_parts(first, pitch, make_indices<Count>{});
}

template <class T, int Count>
LOSSFOLD_IN_LOOP inline void write_parts(T* first, int pitch, const values<T, Count>& parts) {
  write_parts(first, pitch, parts, make_indices<Count>{});
}

//! Returns the function that gives a tile's element, from its place in the tile and its offset in the row.
template <class Pass, operand_mask Operands, class T, int... Is>
LOSSFOLD_IN_LOOP inline auto elements_of(const row_tiles<T>& tile, indices<Is...> /*operands*/) {
  return
      [inputs =
           values<const T*, Pass::arity>{{Pass::template is_row<Is, Operands> ? tile.input(Is) : nullptr...}},
       first = tile.first()](int place, int offset) LOSSFOLD_IN_LOOP {
        return typename Pass::element{{{(Pass::template is_row<Is, Operands> ? inputs[Is][place] : T(0))...}},
                                      {first, offset}};
      };
}

}  // namespace lossfold::detail
LOSSFOLD_END_FUNCTOR_LOOPS

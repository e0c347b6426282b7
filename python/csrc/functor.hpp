//! A functor as the bytes that a kernel takes, built from the inside out.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <string>
#include <type_traits>
#include <vector>

#include <lossfold/config.hpp>

namespace lossfold::python {

//! A structure's bytes. Its members join in order, where the compiler would put them.
class record {
 public:
  template <class T>
  static record of(const T& member) {
    static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= alignof(std::max_align_t));
    record made;
    made.bytes_.resize(sizeof(T));
    if constexpr (!std::is_empty_v<T>) std::memcpy(made.bytes_.data(), &member, sizeof(T));
    made.alignment_ = alignof(T);
    return made;
  }

  //! `struct { this; next; }`
  [[nodiscard]] record then(const record& next) const {
    record joined = *this;
    joined.alignment_ = std::max(alignment_, next.alignment_);
    joined.pad_to(next.alignment_);
    joined.bytes_.insert(joined.bytes_.end(), next.bytes_.begin(), next.bytes_.end());
    joined.pad_to(joined.alignment_);
    return joined;
  }

  [[nodiscard]] const void* data() const { return bytes_.data(); }
  [[nodiscard]] std::size_t size() const { return bytes_.size(); }

 private:
  void pad_to(index_t alignment) {
    bytes_.resize(detail::ceil_div(static_cast<index_t>(bytes_.size()), alignment) * alignment);
  }

  std::vector<std::byte> bytes_;
  index_t alignment_ = 1;
};

//! The functor of that C++ type, from its constructor's arguments, which that checks. A type that is given
//! none is empty.
record construct(const std::string& type, const std::vector<double>& parameters);

}  // namespace lossfold::python

#include "formats.hpp"

#include <cstdint>
#include <iterator>

#include "../include/results.hpp"

namespace lossfold::python {
namespace {

template <class T, class Element>
void load_as(any_pointer from, index_t offset, index_t stride, int size, T* to) {
  const auto* const source = static_cast<const Element*>(from.data);
  if (size == 1) {
    *to = detail::convert<T>(source[offset]);
    return;
  }
  detail::run_vectorized([&]() LOSSFOLD_IN_LOOP {
    const T* const items = detail::load_block(source, offset, stride, size, to);
    if (items != to) std::copy_n(items, size, to);
  });
}

template <class T, class Element>
void store_as(any_pointer to, index_t offset, index_t stride, int size, const T* from) {
  if constexpr (detail::is_real<Element>) {
    detail::run_vectorized([&]() LOSSFOLD_IN_LOOP {
      detail::store_block(static_cast<Element*>(to.data), offset, stride, size,
                          [from](int i) LOSSFOLD_IN_LOOP { return from[i]; });
    });
  } else {
    Element* const items = static_cast<Element*>(to.data) + offset;
    for (int i = 0; i < size; ++i) items[i * stride] = as_element<Element>(from[i]);
  }
}

struct format_entry {
  const char* name;
  index_t bytes;
  block_converters convert;
};

template <class Element>
constexpr format_entry entry(const char* name) {
  return {name,
          sizeof(Element),
          {{load_as<float, Element>, store_as<float, Element>},
           {load_as<double, Element>, store_as<double, Element>}}};
}

static_assert(own_format<float> == 0 && own_format<double> == 1);
constexpr format_entry formats[] = {entry<float>("float32"),
                                    entry<double>("float64"),
                                    entry<float16>("float16"),
                                    entry<bfloat16>("bfloat16"),
                                    entry<bool>("bool"),
                                    entry<std::int8_t>("int8"),
                                    entry<std::int16_t>("int16"),
                                    entry<std::int32_t>("int32"),
                                    entry<std::int64_t>("int64"),
                                    entry<std::uint8_t>("uint8"),
                                    entry<std::uint16_t>("uint16"),
                                    entry<std::uint32_t>("uint32"),
                                    entry<std::uint64_t>("uint64")};

template <class T>
constexpr block_converter<T> by_format{
    [](any_pointer from, index_t offset, index_t stride, int size, T* to) {
      formats[from.format].convert.block_converter<T>::load(from, offset, stride, size, to);
    },
    [](any_pointer to, index_t offset, index_t stride, int size, const T* from) {
      formats[to.format].convert.block_converter<T>::store(to, offset, stride, size, from);
    }};

}  // namespace

const block_converters all_formats{by_format<float>, by_format<double>};

element_format format_named(const std::string& name) {
  for (std::size_t code = 0; code < std::size(formats); ++code) {
    if (name == formats[code].name) return {static_cast<unsigned char>(code), formats[code].bytes};
  }
  detail::reject("an array cannot hold ", name);
}

}  // namespace lossfold::python

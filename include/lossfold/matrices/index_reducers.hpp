//! Reducers whose result is a column's index, for `reduce_rows_into`.
#pragma once

#include <lossfold/detail/matrices/extreme_index.hpp>
#include <lossfold/reducers.hpp>

namespace lossfold::reducer {

//! The index of the least value, or the first on a tie. NaN counts as least. An empty row gives -1.
struct argmin : detail::extreme_index<-1> {};

//! The index of the greatest value, or the first on a tie. NaN counts as greatest. An empty row gives -1.
struct argmax : detail::extreme_index<1> {};

}  // namespace lossfold::reducer

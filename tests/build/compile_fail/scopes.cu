#include <lossfold/rows/cross_entropy.hpp>
#include <lossfold/rows/rows.hpp>
#include <lossfold/scopes.cuh>

namespace lf = lossfold;

__global__ void calls(float* memory, int label) {
  __shared__ lf::block_scope<64>::storage storage;
  const lf::block_scope<64> block{storage};
  const auto loss = lf::rows(lf::cross_entropy{});
  float x[2] = {memory[0], memory[1]};

#ifndef MISUSE
  *memory = lf::sum(block, loss, lf::with_grad(x, x), label);
#endif
#ifdef ODD_BLOCK  // lossfold: a block_scope has a multiple of 32 threads
  lf::block_scope<48>::storage odd;
#endif
#ifdef ODD_WARP  // lossfold: a warp_scope has 1, 2, 4, 8, 16 or 32 threads
  lf::warp_scope<12> odd;
#endif
#ifdef NO_STORAGE  // lossfold: a block_scope needs storage
  lf::sum(lf::block_scope<64>{}, loss, x, label);
#endif
#ifdef POINTER  // lossfold: in a scope, an operand is a number
  lf::sum(block, loss, memory, label);
#endif
#ifdef POINTER_WITH_GRAD  // lossfold: wrap a pointer as lossfold::view(pointer, size)
  lf::sum(block, loss, lf::with_grad(memory, memory), label);
#endif
#ifdef TWO_LENGTHS  // lossfold: a thread's arrays in one call must all have the same length
  float longer[3];
  lf::sum(block, loss, lf::with_grad(x, longer), label);
#endif
#ifdef PART_OF_A_PACKET  // lossfold: the length of a thread's arrays must be a multiple of striped's width
  lf::sum(lf::striped<4>(block), loss, x, label);
#endif
#ifdef MEAN_OF_ONE_ROW  // lossfold: a scope holds one row, so call sum
  lf::mean(block, loss, x, label);
#endif
}

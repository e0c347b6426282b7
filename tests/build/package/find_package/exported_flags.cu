#if defined(__NVCC__) && !defined(__CUDACC_EXTENDED_LAMBDA__)
#error "linking lossfold::lossfold should enable device lambdas"
#endif

# CTest reads this when tests run under an emulator, and lists these as not run. Each would take minutes.
set_tests_properties(
  "host/a failed solve leaves its best estimate"
  "host/a hierarchical matrix is checked on the few rows that hold its products"
  "host/a hierarchical matrix of one set is symmetric, and repeats its bits"
  "host/a hierarchical matrix stands for the exact one in solves and Gaussian processes"
  "host/a hierarchical product in double reaches 1e-10"
  "host/a hierarchical product meets each tolerance at any lengthscale"
  "host/a hierarchical product meets its tolerance on any cloud"
  "host/a hierarchical solve's residual is that of the exact matrix"
  "host/a row of more than 2^24 elements is right"
  "host/each Poisson-multinomial profile has its own loss and upstream gradient"
  "host/row losses are right at the lengths around each path's boundary"
  "host/row losses in bf16, on the other backend, are one rounding from that"
  "host/segments take many tiles in each block"
  "host/the host counts 2^32 + 5 elements"
  "host/the Poisson-multinomial mean and its gradient match the definition"
  PROPERTIES DISABLED ON)

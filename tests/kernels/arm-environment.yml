# A compiler for 64-bit Arm, for tests/kernels/emulated.sh.
name: stagepipe-arm
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_impl_linux-aarch64=15

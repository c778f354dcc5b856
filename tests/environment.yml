# Other people's tools, which the system tests point at stagepipe. tests/tools.sh installs them.
name: stagepipe-test
channels:
  - conda-forge
  - nodefaults
dependencies:
  - curl
  - grpcurl
  - prometheus
  - python=3.12
  - pip
  # perf-analyzer needs glibc 2.38, which many hosts lack, so it runs on these libraries.
  - sysroot_linux-64=2.39
  - libstdcxx
  - openssl
  - zlib

# Everything that builds, runs and tests stagepipe. deploy/build.sh installs it in .toolchain/.
name: stagepipe
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Build
  - cxx-compiler
  - gxx=15
  - cmake>=3.28
  - ninja
  - ccache
  # Libraries. Left free, the solver may trade one for a release that is years old.
  - openmpi=5.0
  - onnxruntime-cpp=1.24.2=*cpu*
  - libonnx=1.22
  - libprotobuf
  - libgrpc=1.83
  - libboost-devel=1.91
  - fmt=12.1
  - spdlog=1.17
  - gtest=1.17
  - gmock=1.17
  - cli11=2
  - simdjson=4
  - libedit
  - libhwloc
  - libutf8proc
  - oniguruma
  - libzip
  - libsndfile
  - soxr
  - eigen
  - libvulkan-loader
  - libvulkan-headers
  - libcurl
  - openssl
  - tomlplusplus=3
  - zlib
  - nanobind=2
  # Quickstart, tests and benchmarks
  - graphviz
  - python=3.12
  - pip

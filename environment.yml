# Everything that builds, runs and tests stagepipe. deploy/build.sh installs it in .toolchain/.
name: stagepipe
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Build
  - cxx-compiler
  - cmake>=3.28
  - ninja
  - ccache
  # Libraries
  - openmpi=5.0
  - onnxruntime-cpp=1.24.2=*cpu*
  - libonnx=1.22
  - libprotobuf
  - libboost-devel
  - fmt
  - spdlog
  - gtest
  - gmock
  - cli11
  - simdjson
  - libzip
  - libcurl
  - openssl
  - tomlplusplus
  # Quickstart, tests and benchmarks
  - graphviz
  - python=3.12
  - pip

# deploy/package.sh builds this. The libraries' versions are those of environment.yml.
package:
  name: stagepipe
  version: 0.1.0

source:
  path: ../..

build:
  script:
    - >-
      CXXFLAGS="$CXXFLAGS -DNDEBUG" cmake $CMAKE_ARGS -G Ninja -B build -DSTAGEPIPE_TESTS=OFF
      -DCMAKE_BUILD_TYPE=None -DCMAKE_INSTALL_PREFIX="$PREFIX"
      -DSTAGEPIPE_ONNXRUNTIME="${{ env.get('STAGEPIPE_ONNXRUNTIME') }}"
      -DSTAGEPIPE_XGRAMMAR="${{ env.get('STAGEPIPE_XGRAMMAR') }}"
    - cmake --build build --parallel "$CPU_COUNT"
    - cmake --install build --strip

requirements:
  build:
    - ${{ compiler('cxx') }}
    - ${{ stdlib('c') }}
    - cmake >=3.28
    - ninja
  host:
    - openmpi 5.0.*
    - onnxruntime-cpp 1.24.2.* *cpu*
    - libonnx 1.22.*
    - libprotobuf
    - libgrpc 1.83.*
    - libboost-devel 1.91.*
    - fmt 12.1.*
    - spdlog 1.17.*
    - cli11 2.*
    - simdjson 4.*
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
    - tomlplusplus 3.*
    - zlib
  run:
    - libonnx 1.22.*
  ignore_run_exports:
    from_package:
      # Only its headers are used.
      - onnxruntime-cpp

tests:
  - script:
      - stagepipe --version

about:
  summary: Runs an ONNX model as a pipeline over MPI ranks
  license: Apache-2.0
  license_file: LICENSE

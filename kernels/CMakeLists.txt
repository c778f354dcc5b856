add_shared_folder(PRIVATE)
set_target_properties(stagepipe_kernels PROPERTIES UNITY_BUILD OFF)
# A multiply and an add that the compiler fused in one tile and not in another would change tokens.
target_compile_options(stagepipe_kernels PRIVATE -O3 -ffp-contract=off -fno-trapping-math)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  set_source_files_properties(simd/avx2.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
  set_source_files_properties(simd/avx512.cpp PROPERTIES COMPILE_OPTIONS
    "-mavx512f;-mavx512bw;-mavx512dq;-mavx512vl;-mavx512vnni;-mfma;-mf16c")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
  set_source_files_properties(simd/neon.cpp PROPERTIES COMPILE_OPTIONS -march=armv8.2-a+dotprod)
endif()

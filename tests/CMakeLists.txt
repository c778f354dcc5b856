find_package(GTest CONFIG REQUIRED)

file(GLOB unit_sources CONFIGURE_DEPENDS coordinator/*.cpp engine/*.cpp partitioner/*.cpp runtime/*.cpp)
add_executable(unit_tests ${unit_sources})
target_link_libraries(unit_tests PRIVATE stagepipe_server ONNX::onnx GTest::gmock_main)
file(GLOB onnx_test_data ${PROJECT_SOURCE_DIR}/.toolchain/lib/python3.??/site-packages/onnx/backend/test/data)
set_source_files_properties(runtime/backend_data_test.cpp runtime/scratch_test.cpp PROPERTIES
                            COMPILE_DEFINITIONS ONNX_TEST_DATA="${onnx_test_data}")
# ONNX's parser has names that GoogleTest's system headers define as macros.
target_precompile_headers(unit_tests PRIVATE <onnx/defs/parser.h> <gmock/gmock.h>)
target_compile_options(unit_tests PRIVATE -O0)  # Optimising them takes longer than running them.
include(GoogleTest)
gtest_discover_tests(unit_tests PROPERTIES TIMEOUT 1200)

add_executable(kernel_checks kernels/checks.cpp)
target_link_libraries(kernel_checks PRIVATE stagepipe_kernels)
add_test(NAME kernels COMMAND kernel_checks)

add_executable(link_tests worker/link_test.cpp)
target_link_libraries(link_tests PRIVATE stagepipe_engine GTest::gtest)
add_test(NAME links COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 2 $<TARGET_FILE:link_tests>)
set(open_mpi_settings
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,sm
    PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe PRTE_MCA_plm_ssh_agent=false)
set_tests_properties(links PROPERTIES TIMEOUT 120 ENVIRONMENT "${open_mpi_settings}")

foreach(driver template_driver tokenizer_driver)
  add_executable(${driver} text/${driver}.cpp)
  target_link_libraries(${driver} PRIVATE stagepipe_engine Boost::json simdjson::simdjson)
  target_compile_options(${driver} PRIVATE -O0)
endforeach()

add_library(test_ops MODULE plugins/test_ops.cpp)
target_link_libraries(test_ops PRIVATE stagepipe_runtime)
add_library(ort_ops MODULE plugins/ort_ops.cpp)
target_link_libraries(ort_ops PRIVATE imported::onnxruntime)

add_library(mock_gpu MODULE plugins/mock_gpu.cpp)
target_link_libraries(mock_gpu PRIVATE Vulkan::Headers ${CMAKE_DL_LIBS})

# The system tests build the examples as a user would, and fuzz/run.sh the fuzzers. This target only
# shows them to clang-tidy.
file(GLOB built_elsewhere CONFIGURE_DEPENDS ../examples/*/*.cpp fuzz/*.cpp)
add_library(linted OBJECT EXCLUDE_FROM_ALL ${built_elsewhere})
target_link_libraries(linted PRIVATE stagepipe_engine)

add_executable(session_bench EXCLUDE_FROM_ALL ../bench/session.cpp)
target_link_libraries(session_bench PRIVATE stagepipe_runtime imported::onnxruntime
                      ${onnxruntime_library})
add_executable(kernels_bench EXCLUDE_FROM_ALL ../bench/kernels.cpp)
target_link_libraries(kernels_bench PRIVATE stagepipe_runtime)
add_library(only_avx2 MODULE EXCLUDE_FROM_ALL ../bench/only_avx2.cpp)
target_link_options(only_avx2 PRIVATE LINKER:-z,initfirst)
add_executable(bare_server EXCLUDE_FROM_ALL ../bench/bare_server.cpp)
target_link_libraries(bare_server PRIVATE Boost::headers Threads::Threads)

# CMake puts programs in bin/, which is for what users run.
set_target_properties(unit_tests kernel_checks link_tests session_bench kernels_bench bare_server
  template_driver tokenizer_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

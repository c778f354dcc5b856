# xgrammar, from its source package. Its own CMake files would set our flags and install itself.
set(STAGEPIPE_XGRAMMAR ${PROJECT_SOURCE_DIR}/.toolchain/share/xgrammar
    CACHE PATH "xgrammar's unpacked source package")
file(GLOB_RECURSE xgrammar_sources ${STAGEPIPE_XGRAMMAR}/cpp/*.cc)
if(NOT xgrammar_sources)
  message(FATAL_ERROR "Unpack xgrammar's source package, and set STAGEPIPE_XGRAMMAR to its folder")
endif()
list(FILTER xgrammar_sources EXCLUDE REGEX /cpp/tvm_ffi/)
add_library(xgrammar STATIC ${xgrammar_sources})
set_target_properties(xgrammar PROPERTIES
  CXX_STANDARD 17 POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
set_source_files_properties(${STAGEPIPE_XGRAMMAR}/cpp/json_schema_converter.cc
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(xgrammar SYSTEM PUBLIC ${STAGEPIPE_XGRAMMAR}/include
  ${STAGEPIPE_XGRAMMAR}/3rdparty/picojson ${STAGEPIPE_XGRAMMAR}/3rdparty/dlpack/include)
target_compile_definitions(xgrammar PRIVATE XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_LOG_CUSTOMIZE=1)
target_compile_options(xgrammar PRIVATE -w -O1)
file(COPY ${STAGEPIPE_XGRAMMAR}/LICENSE ${STAGEPIPE_XGRAMMAR}/NOTICE DESTINATION ${carried}/xgrammar)

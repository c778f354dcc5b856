# libstagepipe: the program uses all of it, and users only the headers in include/.
add_folder_library(SHARED
  PUBLIC $<BUILD_LOCAL_INTERFACE:stagepipe_internals>
  PRIVATE $<TARGET_OBJECTS:stagepipe_proto> stagepipe_base stagepipe_tensor stagepipe_model
          stagepipe_kernels stagepipe_backend stagepipe_graph
          gcc)  # For 16-bit floats, whose helpers the libgcc_s of older systems lacks.
add_dependencies(stagepipe_runtime stagepipe_proto)
set_target_properties(stagepipe_runtime PROPERTIES
  OUTPUT_NAME stagepipe EXPORT_NAME stagepipe SOVERSION 0 VERSION ${PROJECT_VERSION})
target_link_options(stagepipe_runtime PRIVATE
  LINKER:--no-undefined LINKER:-Bsymbolic-functions LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/symbols.map)
target_compile_options(stagepipe_runtime PRIVATE -fno-semantic-interposition)
target_compile_features(stagepipe_runtime INTERFACE cxx_std_20)
file(GLOB public_headers CONFIGURE_DEPENDS include/stagepipe/*.h)
target_sources(stagepipe_runtime PUBLIC FILE_SET HEADERS BASE_DIRS include FILES ${public_headers})

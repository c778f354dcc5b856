# libstagepipe_engine: all from link/ up to here. Users get only the header in include/.
add_folder_library(SHARED
  PUBLIC stagepipe_runtime
  PRIVATE stagepipe_link stagepipe_mpi stagepipe_partitioner stagepipe_worker stagepipe_coordinator
          stagepipe_store stagepipe_text stagepipe_audio OpenSSL::Crypto spdlog::spdlog)
set_target_properties(stagepipe_engine PROPERTIES
  EXPORT_NAME engine SOVERSION 0 VERSION ${PROJECT_VERSION})
target_link_options(stagepipe_engine PRIVATE LINKER:--no-undefined LINKER:-Bsymbolic-functions)
target_compile_options(stagepipe_engine PRIVATE -fno-semantic-interposition)
target_compile_features(stagepipe_engine INTERFACE cxx_std_23)
target_sources(stagepipe_engine PUBLIC FILE_SET HEADERS BASE_DIRS include
               FILES include/stagepipe/engine.h)

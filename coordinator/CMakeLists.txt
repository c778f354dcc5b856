add_folder_library(STATIC
  PUBLIC stagepipe_partitioner
  PRIVATE Boost::headers simdjson::simdjson spdlog::spdlog)
target_compile_definitions(stagepipe_coordinator PRIVATE STAGEPIPE_MPIEXEC="${MPIEXEC_EXECUTABLE}")
# GCC 15 gives this warning, wrongly, for every coroutine that returns a std::generator.
target_compile_options(stagepipe_coordinator PRIVATE -Wno-mismatched-new-delete)

add_folder_library(STATIC PUBLIC stagepipe_link stagepipe_partitioner PRIVATE spdlog::spdlog)
target_compile_definitions(stagepipe_coordinator PRIVATE STAGEPIPE_MPIEXEC="${MPIEXEC_EXECUTABLE}")

add_shared_folder(PUBLIC stagepipe_link stagepipe_partitioner PRIVATE Boost::headers spdlog::spdlog)
target_compile_definitions(stagepipe_coordinator PRIVATE STAGEPIPE_MPIEXEC="${MPIEXEC_EXECUTABLE}")

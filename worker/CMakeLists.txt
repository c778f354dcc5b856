add_shared_folder(PUBLIC stagepipe_mpi PRIVATE spdlog::spdlog)

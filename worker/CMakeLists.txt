add_folder_library(STATIC PUBLIC stagepipe_mpi PRIVATE spdlog::spdlog)

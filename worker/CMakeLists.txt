add_folder_library(STATIC PUBLIC stagepipe_runtime PRIVATE MPI::MPI_CXX spdlog::spdlog)

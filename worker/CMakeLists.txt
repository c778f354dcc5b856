add_folder_library(PUBLIC stagepipe_runtime PRIVATE MPI::MPI_CXX spdlog::spdlog)

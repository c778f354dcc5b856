add_folder_library(STATIC PUBLIC stagepipe_runtime)

file(GLOB mpi_sources CONFIGURE_DEPENDS mpi/*.cpp)
add_library(stagepipe_mpi STATIC ${mpi_sources})
target_link_libraries(stagepipe_mpi PUBLIC stagepipe_link PRIVATE MPI::MPI_CXX spdlog::spdlog)

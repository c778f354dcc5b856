add_shared_folder(PUBLIC stagepipe_runtime)

file(GLOB mpi_sources CONFIGURE_DEPENDS mpi/*.cpp)
add_library(stagepipe_mpi OBJECT ${mpi_sources})
set_target_properties(stagepipe_mpi PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(stagepipe_mpi PUBLIC stagepipe_link PRIVATE MPI::MPI_CXX spdlog::spdlog)

add_folder_library(STATIC
  PUBLIC stagepipe_server
  PRIVATE CLI11::CLI11 imported::edit spdlog::spdlog)
add_executable(stagepipe main.cpp ../worker/program_heap.cpp)
target_link_libraries(stagepipe PRIVATE stagepipe_cli spdlog::spdlog)

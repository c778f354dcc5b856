add_folder_library(STATIC
  PUBLIC stagepipe_coordinator stagepipe_worker
  PRIVATE CLI11::CLI11 CURL::libcurl imported::zip simdjson::simdjson spdlog::spdlog
          tomlplusplus::tomlplusplus)
add_executable(stagepipe main.cpp)
target_link_libraries(stagepipe PRIVATE stagepipe_cli spdlog::spdlog)

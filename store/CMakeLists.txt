add_folder_library(STATIC
  PUBLIC stagepipe_partitioner
  PRIVATE CURL::libcurl imported::zip simdjson::simdjson spdlog::spdlog tomlplusplus::tomlplusplus)

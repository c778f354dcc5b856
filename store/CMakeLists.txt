add_shared_folder(
  PUBLIC stagepipe_partitioner
  PRIVATE CURL::libcurl imported::zip simdjson::simdjson spdlog::spdlog tomlplusplus::tomlplusplus)

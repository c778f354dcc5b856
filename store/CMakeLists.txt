add_shared_folder(
  PUBLIC stagepipe_partitioner
  PRIVATE Boost::url CURL::libcurl imported::zip simdjson::simdjson spdlog::spdlog tomlplusplus::tomlplusplus)

add_folder_library(STATIC
  PUBLIC stagepipe_coordinator stagepipe_store stagepipe_worker
  PRIVATE spdlog::spdlog)

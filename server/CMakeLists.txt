add_folder_library(STATIC
  PUBLIC stagepipe_engine Boost::json
  PRIVATE Boost::url CURL::libcurl OpenSSL::SSL ZLIB::ZLIB simdjson::simdjson spdlog::spdlog)
# GCC 15 gives this warning, wrongly, for every coroutine that returns a std::generator.
target_compile_options(stagepipe_server PRIVATE -Wno-mismatched-new-delete)

# The dashboard and the OpenAPI file are built into the program.
file(GLOB web_files CONFIGURE_DEPENDS web/*.*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${web_files})
foreach(path ${web_files})
  get_filename_component(name ${path} NAME)
  file(READ ${path} digits HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${digits}")
  string(APPEND entries "    {\"${name}\", \"${escaped}\"},\n")
endforeach()
file(CONFIGURE OUTPUT web_table.cpp @ONLY CONTENT [[
#include "server/api/web_files.h"
std::span<const stagepipe::WebFile> stagepipe::web_files() {
  static const std::vector<WebFile> files{
@entries@  };
  return files;
}
]])
target_sources(stagepipe_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/web_table.cpp)

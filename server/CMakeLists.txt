add_folder_library(STATIC
  PUBLIC stagepipe_engine Boost::json
  PRIVATE Boost::url CURL::libcurl OpenSSL::SSL ZLIB::ZLIB simdjson::simdjson spdlog::spdlog)
# GCC 15 gives this warning, wrongly, for every coroutine that returns a std::generator.
target_compile_options(stagepipe_server PRIVATE -Wno-mismatched-new-delete)

file(GLOB messages CONFIGURE_DEPENDS grpc/*.proto)
add_library(stagepipe_grpc_messages STATIC ${messages})
protobuf_generate(TARGET stagepipe_grpc_messages IMPORT_DIRS ${PROJECT_SOURCE_DIR}
                  PROTOC_OUT_DIR ${PROJECT_BINARY_DIR}/generated)
target_include_directories(stagepipe_grpc_messages SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(stagepipe_grpc_messages PUBLIC protobuf::libprotobuf)
target_compile_options(stagepipe_grpc_messages PRIVATE -w -O1)
target_link_libraries(stagepipe_server PRIVATE stagepipe_grpc_messages ${CMAKE_DL_LIBS})
# The Python module holds them too.
set_target_properties(stagepipe_server stagepipe_grpc_messages PROPERTIES POSITION_INDEPENDENT_CODE ON)
set_target_properties(stagepipe_grpc_messages PROPERTIES UNITY_BUILD OFF)
target_compile_options(stagepipe_server PRIVATE -fno-semantic-interposition)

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

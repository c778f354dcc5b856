file(GLOB messages CONFIGURE_DEPENDS *.proto)
add_library(stagepipe_proto OBJECT ${messages})
set_target_properties(stagepipe_proto PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD OFF)
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
protobuf_generate(TARGET stagepipe_proto IMPORT_DIRS ${PROJECT_SOURCE_DIR}
                  PROTOC_OUT_DIR ${generated})
target_include_directories(stagepipe_proto SYSTEM PUBLIC ${generated})
target_link_libraries(stagepipe_proto PUBLIC protobuf::libprotobuf)

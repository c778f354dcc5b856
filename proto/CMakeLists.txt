add_library(stagepipe_proto STATIC control.proto frame.proto plan.proto program.proto report.proto)
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
protobuf_generate(TARGET stagepipe_proto IMPORT_DIRS ${PROJECT_SOURCE_DIR}
                  PROTOC_OUT_DIR ${generated})
target_include_directories(stagepipe_proto SYSTEM PUBLIC ${generated})
target_link_libraries(stagepipe_proto PUBLIC protobuf::libprotobuf)

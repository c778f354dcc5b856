add_library(stagepipe_internals INTERFACE)
target_link_libraries(stagepipe_internals INTERFACE
  Boost::json protobuf::libprotobuf ONNX::onnx_proto fmt::fmt Threads::Threads)
target_include_directories(stagepipe_internals SYSTEM INTERFACE ${PROJECT_BINARY_DIR}/generated)

add_shared_folder(PUBLIC stagepipe_internals PRIVATE OpenSSL::Crypto imported::hwloc ${CMAKE_DL_LIBS})

add_folder_library(
  PUBLIC stagepipe_proto ONNX::onnx_proto fmt::fmt Threads::Threads
  PRIVATE ONNX::onnx imported::onnxruntime)

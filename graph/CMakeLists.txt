add_shared_folder(PUBLIC stagepipe_backend PRIVATE ONNX::onnx)

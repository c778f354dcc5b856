add_shared_folder(PUBLIC stagepipe_tensor PRIVATE ONNX::onnx)

add_shared_folder(PUBLIC stagepipe_model imported::onnxruntime)

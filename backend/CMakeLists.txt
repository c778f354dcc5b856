add_shared_folder(PUBLIC stagepipe_model stagepipe_kernels imported::onnxruntime PRIVATE ${CMAKE_DL_LIBS})

add_shared_folder(PUBLIC stagepipe_model stagepipe_kernels imported::onnxruntime
                  PRIVATE Vulkan::Vulkan ${CMAKE_DL_LIBS})

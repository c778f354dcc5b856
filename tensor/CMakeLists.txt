add_shared_folder(PUBLIC stagepipe_base PRIVATE ${CMAKE_DL_LIBS})

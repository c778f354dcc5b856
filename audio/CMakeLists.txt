add_shared_folder(PUBLIC stagepipe_runtime PRIVATE Eigen3::Eigen imported::sndfile imported::soxr)

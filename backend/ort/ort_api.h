#pragma once

// ONNX Runtime's C++ interface. Nothing in it works before `ort_environment` has been called.
#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>  // IWYU pragma: export

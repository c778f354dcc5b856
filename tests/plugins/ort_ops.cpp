// A custom-operator library of ONNX Runtime's own kind: local.Twice.

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>
#include <onnxruntime_lite_custom_op.h>

namespace {

void twice(const Ort::Custom::Tensor<float>& x, Ort::Custom::Tensor<float>& y) {
  float* out = y.Allocate(x.Shape());
  for (std::int64_t i = 0; i < x.NumberOfElement(); ++i) out[i] = 2 * x.Data()[i];
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): ONNX Runtime looks for this name.
extern "C" OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base) {
  Ort::InitApi(base->GetApi(ORT_API_VERSION));
  static const OrtCustomOp* const op =
      Ort::Custom::CreateLiteCustomOp("Twice", "CPUExecutionProvider", twice);
  static const Ort::CustomOpDomain domain = [] {
    Ort::CustomOpDomain made("local");
    made.Add(op);
    return made;
  }();
  return Ort::GetApi().AddCustomOpDomain(options, domain);
}

#pragma once

#include <atomic>
#include <string>

#include <fmt/format.h>

#include "backend/ort/lowering.h"
#include "backend/ort/ort_api.h"
#include "backend/ort/tensors.h"

namespace stagepipe {

// What all our custom operators for ONNX Runtime share.

inline ValueType input_type(const OrtShapeInferContext* context, std::size_t index) {
  OrtTensorTypeAndShapeInfo* info = nullptr;
  Ort::ThrowOnError(Ort::GetApi().ShapeInferContext_GetInputTypeShape(context, index, &info));
  const Ort::ConstTensorTypeAndShapeInfo tensor(info);
  return {data_type_from_ort(tensor.GetElementType()), dimensions_from_ort(tensor)};
}

inline void set_output_type(const OrtShapeInferContext* context, std::size_t index,
                            const ValueType& type) {
  static std::atomic<std::uint64_t> unnamed_count = 0;
  Shape sizes;
  std::vector<std::string> names;
  static const std::vector<Dimension> unknown(unknown_rank);
  for (const Dimension& dimension : type.dimensions ? *type.dimensions : unknown) {
    sizes.push_back(dimension.size);
    names.push_back(dimension.size < 0 ? dimension.name : "");
    // Without a name it would be a size of -1, which a Shape of this value is then folded to.
    if (dimension.size < 0 && dimension.name.empty())
      names.back() = fmt::format("{}{}", unnamed_dimension, unnamed_count++);
  }
  const Ort::TensorTypeAndShapeInfo info(data_type_to_ort(type.element), sizes, &names);
  Ort::ThrowOnError(Ort::GetApi().ShapeInferContext_SetOutputTypeShape(context, index, info));
}

template <class Work>
OrtStatusPtr status_of(const Work& work) {
  try {
    work();
    return nullptr;
  } catch (const std::exception& exception) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, exception.what());
  }
}

// One input and one output, of any type.
struct AnyOp : OrtCustomOp {
  explicit AnyOp(std::string type) : OrtCustomOp{}, name(std::move(type)) {
    version = ORT_API_VERSION;
    GetName = [](const OrtCustomOp* op) { return static_cast<const AnyOp*>(op)->name.c_str(); };
    GetExecutionProviderType = [](const OrtCustomOp*) -> const char* { return nullptr; };
    GetInputTypeCount = GetOutputTypeCount = [](const OrtCustomOp*) { return std::size_t{1}; };
    GetInputType = GetOutputType = [](const OrtCustomOp*, std::size_t) {
      return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    };
    GetInputCharacteristic = GetOutputCharacteristic = [](const OrtCustomOp*, std::size_t) {
      return INPUT_OUTPUT_REQUIRED;
    };
    GetInputMemoryType = [](const OrtCustomOp*, std::size_t) { return OrtMemTypeDefault; };
    GetVariadicInputMinArity = GetVariadicOutputMinArity = [](const OrtCustomOp*) { return 0; };
    GetVariadicInputHomogeneity =
        GetVariadicOutputHomogeneity = [](const OrtCustomOp*) { return 0; };
  }

  std::string name;
};

}  // namespace stagepipe

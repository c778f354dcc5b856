#include "backend/custom_ops.h"

#include <list>

#include "backend/operator_kernel.h"
#include "backend/ort/any_op.h"
#include "backend/ort/lowering.h"
#include "backend/ort/tensors.h"
#include "backend/packed_node.h"
#include "base/error.h"
#include "model/value_type.h"

namespace stagepipe {
namespace {

// ONNX Runtime ignores the status of this call, but reports what it throws.
void infer_types(const Operator& registered, OrtShapeInferContext* context) {
  const PackedNode node(
      registered, Ort::ShapeInferContext(&Ort::GetApi(), context).GetAttrString(packed_attribute));
  std::vector<ValueType> inputs;
  for (std::size_t i = 0; i < node.given_input_count(); ++i) {
    ValueType& input = inputs.emplace_back(input_type(context, i));
    const bool is_scalar =
        input_type(context, node.given_input_count() + i).fixed_shape() == Shape{0};
    if (input.fixed_shape() == Shape() && !is_scalar) input.dimensions.reset();
  }
  std::size_t index = 0;
  for (const ValueType& output : node.infer(std::move(inputs)))
    set_output_type(context, index++, output);
}

struct RegisteredOp : AnyOp {
  RegisteredOp(const Operator& served, PoolAllocator& memory)
      : AnyOp(lowered_type(served)), registered(served), allocator(memory) {
    GetInputCharacteristic = GetOutputCharacteristic = [](const OrtCustomOp*, std::size_t) {
      return INPUT_OUTPUT_VARIADIC;
    };
    InferOutputShapeFn = [](const OrtCustomOp* op, OrtShapeInferContext* context) -> OrtStatusPtr {
      infer_types(static_cast<const RegisteredOp*>(op)->registered, context);
      return nullptr;
    };
    CreateKernelV2 = [](const OrtCustomOp* op, const OrtApi*, const OrtKernelInfo* info,
                        void** kernel) {
      const auto& self = *static_cast<const RegisteredOp*>(op);
      return status_of([&] {
        const auto packed = Ort::ConstKernelInfo(info).GetAttribute<std::string>(packed_attribute);
        *kernel = new OperatorKernel(PackedNode(self.registered, packed), self.allocator);
      });
    };
    KernelComputeV2 = [](void* kernel, OrtKernelContext* context) {
      return status_of(
          [&] { static_cast<OperatorKernel*>(kernel)->compute(Ort::KernelContext(context)); });
    };
    KernelDestroy = [](void* kernel) { delete static_cast<OperatorKernel*>(kernel); };
  }

  const Operator& registered;
  PoolAllocator& allocator;
};

struct ResultOp : AnyOp {
  ResultOp() : AnyOp(result_type) {
    InferOutputShapeFn = [](const OrtCustomOp*, OrtShapeInferContext* context) -> OrtStatusPtr {
      const ValueType type = input_type(context, 0);
      if (type.dimensions && type.dimensions->size() != unknown_rank)
        set_output_type(context, 0, type);
      return nullptr;
    };
    CreateKernelV2 = [](const OrtCustomOp*, const OrtApi*, const OrtKernelInfo*,
                        void**) -> OrtStatusPtr { return nullptr; };
    KernelComputeV2 = [](void*, OrtKernelContext* context) {
      return status_of([&] { pass_result_on(Ort::KernelContext(context)); });
    };
    KernelDestroy = [](void*) {};
    GetAliasMap = [](int** input, int** output) {
      static int first = 0;
      *input = *output = &first;
      return std::size_t{1};
    };
    ReleaseAliasMap = [](int*, int*) {};
  }
};

}  // namespace

struct CustomOps::State {
  Operators operators;
  std::shared_ptr<PoolAllocator> allocator;
  ResultOp result;
  std::list<RegisteredOp> registered;
  Ort::CustomOpDomain domain{lowered_domain};
};

CustomOps::CustomOps(Operators operators, std::shared_ptr<PoolAllocator> allocator) {
  if (!allocator) allocator = std::make_shared<PoolAllocator>(std::make_shared<Pool>());
  state_ = std::make_unique<State>(std::move(operators), std::move(allocator));
  state_->domain.Add(&state_->result);
  for (const Operator& each : state_->operators->all()) {
    state_->domain.Add(&state_->registered.emplace_back(each, *state_->allocator));
  }
}

CustomOps::~CustomOps() = default;

void CustomOps::add_to(Ort::SessionOptions& options) {
  if (!state_->registered.empty()) options.Add(state_->domain);
  for (const OperatorSet::Library& library : state_->operators->libraries()) {
    if (library.is_for_ort) options.RegisterCustomOpsLibrary(library.path.c_str());
  }
}

}  // namespace stagepipe

#include "backend/operator_kernel.h"

#include "backend/ort/tensors.h"
#include "base/error.h"
#include "model/value_type.h"

namespace stagepipe {
namespace {

class KernelResults final : public Results {
 public:
  KernelResults(Ort::KernelContext context, std::vector<ValueType> types, PoolAllocator& allocator)
      : context_(context),
        types_(std::move(types)),
        is_given_(types_.size()),
        allocator_(allocator) {}

  Buffer allocate(std::size_t index, const Shape& shape) override {
    Ort::UnownedValue output = make_output(index, shape);
    if (types_[index].element == DataType::string)
      fail(ErrorKind::node_failed, "output {} is strings, so give it with set", index);
    return {nullptr,
            {static_cast<std::byte*>(output.GetTensorMutableRawData()),
             tensor_bytes(types_[index].element, element_count(shape).value_or(0))}};
  }

  void set(std::size_t index, const Value& value) override {
    const Ort::UnownedValue output = make_output(index, value.shape);
    if (value.type != types_[index].element) {
      fail(ErrorKind::node_failed, "output {} is {}, but infer said {}", index, name_of(value.type),
           name_of(types_[index].element));
    }
    check_bytes(value);
    copy_to_tensor(value, output);
  }

  Buffer scratch(std::size_t bytes) override { return allocator_.allocate_buffer(bytes); }

  void check_all_given() const {
    const auto missing = std::ranges::find(is_given_, false);
    if (missing != is_given_.end())
      fail(ErrorKind::node_failed, "it did not give output {}", missing - is_given_.begin());
  }

 private:
  Ort::UnownedValue make_output(std::size_t index, const Shape& shape) {
    if (index >= types_.size()) fail(ErrorKind::node_failed, "the node has no output {}", index);
    if (is_given_[index]) fail(ErrorKind::node_failed, "it gave output {} twice", index);
    if (!element_count(shape) || !types_[index].allows(shape)) {
      fail(ErrorKind::node_failed, "output {} has shape {}, but infer said {}", index,
           format_shape(shape), types_[index].format_dimensions());
    }
    is_given_[index] = true;
    return context_.GetOutput(index, shape);
  }

  Ort::KernelContext context_;
  std::vector<ValueType> types_;
  std::vector<bool> is_given_;
  PoolAllocator& allocator_;
};

}  // namespace

void OperatorKernel::compute(Ort::KernelContext context) const {
  std::vector<Value> inputs;
  std::vector<ValueType> types;
  for (std::size_t i = 0; i < node_.given_input_count(); ++i) {
    const Value& input =
        inputs.emplace_back(view_of_tensor(context.GetInput(i), allocator_.pool()));
    types.push_back(fixed_type(input.type, input.shape));
  }
  KernelResults results(context, node_.infer(std::move(types)), allocator_);
  node_.compute(std::move(inputs), results);
  results.check_all_given();
}

void pass_result_on(Ort::KernelContext context) {
  static const auto strings = std::make_shared<Pool>(Pool::Options{.max_idle_bytes = 0});
  const Value value = view_of_tensor(context.GetInput(0), *strings);
  copy_to_tensor(value, context.GetOutput(0, value.shape));
}

}  // namespace stagepipe

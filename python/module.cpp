// stagepipe._native. Its stub, stagepipe/_native.pyi, says what each name takes.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <spdlog/spdlog.h>

#include "base/build_id.h"
#include "engine/options/logging.h"
#include "engine/parts.h"
#include "python/core.h"

namespace stagepipe {
namespace {

namespace nb = nanobind;

using Bytes = nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Input = std::tuple<std::string, int, Shape, std::variant<Bytes, std::vector<std::string>>>;
using WithoutLock = nb::call_guard<nb::gil_scoped_release>;

struct Terms {
  [[nodiscard]] Call call() const {
    return {.priority = priority,
            .timeout_microseconds = timeout_microseconds,
            .cancel = cancelled.get_token(),
            .sequence = {sequence_id, sequence_start, sequence_end}};
  }

  std::uint64_t priority = 0;
  std::uint64_t timeout_microseconds = 0;
  std::variant<std::uint64_t, std::string> sequence_id;
  bool sequence_start = false;
  bool sequence_end = false;
  std::stop_source cancelled;
};

nb::object exception_for(const Error& error) {
  return nb::module_::import_("stagepipe._errors")
      .attr("error_for")(std::to_underlying(error.kind()), as_utf8(error.what()));
}

void raise_in_python(const std::exception_ptr& thrown, void* /*unused*/) try {
  std::rethrow_exception(thrown);
} catch (const Error& error) {
  const nb::object exception = exception_for(error);
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
}

void infer(Core& core, std::uint64_t number, const std::vector<Input>& inputs, const Terms& terms) {
  const nb::gil_scoped_release others_may_run;
  const std::shared_ptr<const void> loan = core.loan_for(number);
  NamedValues values;
  for (const auto& [name, type, shape, content] : inputs) {
    if (const Bytes* bytes = std::get_if<Bytes>(&content)) {
      // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): inputs are only read.
      const std::span elements(const_cast<std::uint8_t*>(bytes->data()), bytes->size());
      values.push_back(
          {name, {static_cast<DataType>(type), shape, {loan, std::as_writable_bytes(elements)}}});
    } else {
      values.push_back({name, make_strings(shape, std::get<1>(content))});
    }
  }
  core.infer(number, std::move(values), terms.call());
}

nb::object content_of(const Value& value) {
  if (value.type == DataType::string) {
    nb::list strings;
    for (const std::string& each : strings_of(value))
      strings.append(nb::bytes(each.data(), each.size()));
    return strings;
  }
  const nb::capsule owner(new Buffer(value.bytes),
                          [](void* kept) noexcept { delete static_cast<Buffer*>(kept); });
  return nb::cast(
      nb::ndarray<nb::numpy, std::uint8_t>(value.bytes.data(), {value.bytes.size()}, owner));
}

nb::object content_of(const Mailbox::Letter& letter) {
  if (const auto* error = std::get_if<Error>(&letter.content)) return exception_for(*error);
  if (const auto* text = std::get_if<Mailbox::Text>(&letter.content))
    return nb::make_tuple(as_utf8(text->text), text->is_last);
  const auto* values = std::get_if<NamedValues>(&letter.content);
  if (values == nullptr) return nb::none();
  nb::list outputs;
  for (const auto& [name, value] : *values)
    outputs.append(nb::make_tuple(as_utf8(name), std::to_underlying(value.type), value.shape,
                                  content_of(value)));
  return nb::make_tuple(outputs, true);
}

nb::list take_letters(const Core& core) {
  nb::list letters;
  for (const Mailbox::Letter& letter : core.mailbox().take())
    letters.append(nb::make_tuple(letter.call, content_of(letter)));
  return letters;
}

nb::list describe(const std::vector<ValueInfo>& ports) {
  nb::list all;
  for (const auto& [name, type] : ports) {
    nb::list shape;
    for (const auto& [size, symbol] : type.dimensions.value_or(std::vector<Dimension>())) {
      if (size >= 0)
        shape.append(size);
      else
        shape.append(symbol.empty() ? nb::none() : nb::cast(as_utf8(symbol)));
    }
    all.append(nb::make_tuple(as_utf8(name), std::to_underlying(type.kind),
                              std::to_underlying(type.element), shape));
  }
  return all;
}

void define_core(nb::module_& module) {
  nb::class_<Core>(module, "Core")
      .def(nb::init<>())
      .def("start", &Core::start, WithoutLock())
      .def("plan_json", &Core::plan_json, WithoutLock())
      .def("close", &Core::close, WithoutLock())
      .def("interrupt", &Core::interrupt, WithoutLock())
      .def("descriptor", [](const Core& core) { return core.mailbox().descriptor(); })
      .def("take", take_letters)
      .def("infer", infer)
      .def(
          "generate",
          [](Core& core, std::uint64_t number, const std::string& json, const Terms& terms) {
            core.generate(number, json, terms.call());
          },
          WithoutLock())
      .def(
          "post",
          [](Core& core, std::uint64_t number, const std::string& route, const std::string& json,
             const Terms& terms) { core.post(number, route, json, terms.call()); },
          WithoutLock())
      .def("serve", &Core::serve, WithoutLock())
      .def("report_json", &Core::report_json, WithoutLock())
      .def("inputs",
           [](Core& core) { return describe(core.with_engine(std::mem_fn(&Engine::input_info))); })
      .def("outputs",
           [](Core& core) { return describe(core.with_engine(std::mem_fn(&Engine::output_info))); })
      .def("capacity", [](Core& core) {
        return core.with_engine([](const Engine& engine) {
          return std::min(engine.parts().pipeline.capacity(),
                          engine.parts().options.max_queued_requests);
        });
      });
}

}  // namespace

// NOLINTNEXTLINE: the macro is nanobind's.
NB_MODULE(_native, module) {
  nb::set_leak_warnings(false);  // What a daemon thread holds at the end is never freed.
  log_to_stderr_unless_set_up();
  if (std::getenv("STAGEPIPE_LOG") == nullptr) spdlog::set_level(spdlog::level::warn);
  nb::register_exception_translator(raise_in_python);
  module.attr("version") = STAGEPIPE_VERSION;
  module.attr("program") = (installation() / "bin/stagepipe").string();
  nb::class_<Terms>(module, "Terms")
      .def(nb::init<std::uint64_t, std::uint64_t, std::variant<std::uint64_t, std::string>, bool,
                    bool>())
      .def("cancel", [](Terms& terms) { terms.cancelled.request_stop(); }, WithoutLock());
  define_core(module);
}

}  // namespace stagepipe

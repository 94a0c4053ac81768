// Ops by name, and ops whose kernels are Python functions.
#include "common.hpp"
#include "dlpack.hpp"

namespace bindings {
namespace {

gc::Attribute attribute_of(const std::string& name, nb::handle given) {
  if (PyBool_Check(given.ptr())) return nb::cast<bool>(given);
  if (nb::isinstance<nb::str>(given)) return nb::cast<std::string>(given);
  if (nb::hasattr(given, "__dlpack__")) return required_tensor(given).clone();
  if (PyIndex_Check(given.ptr()) != 0) return nb::cast<std::int64_t>(given);
  // A list is of integers, and a tuple is a shape, as `to_python` has them.
  if (gc::Ints ints; !nb::isinstance<nb::tuple>(given) && nb::try_cast(given, ints)) return ints;
  if (std::vector<Size> dims; nb::try_cast(given, dims)) return shape_of(dims);
  if (const std::optional<gc::DType> dtype = dtype_from(given)) return *dtype;
  if (double number = 0; nb::try_cast(given, number)) return number;
  throw nb::type_error(nb::str("the attribute {} cannot be {!r}").format(name, given).c_str());
}

/// The registry lasts longer than the interpreter, so it never lets go of a function.
nb::handle kept_for_ever(const nb::callable& function) { return nb::object(function).release(); }

gc::Tensor tensor_over(const gc::View& view) {
  return gc::Tensor::borrow(view.data, view.dtype, view.sizes, view.strides);
}

void run_kernel(const std::string& name, nb::handle kernel, gc::KernelCall& call) {
  const nb::gil_scoped_acquire held;
  // The function gets copies, since it could keep a view of memory that later steps reuse.
  nb::list inputs;
  for (const gc::View& input : call.inputs) inputs.append(to_numpy(tensor_over(input).clone()));
  const nb::object returned = kernel(*inputs, **to_python(call.attributes));
  const nb::tuple results = nb::isinstance<nb::tuple>(returned) ? nb::borrow<nb::tuple>(returned)
                                                                : nb::make_tuple(returned);
  if (results.size() != call.outputs.size()) {
    throw gc::Error(nb::str("the kernel of {} returned {} arrays, not {}")
                        .format(name, results.size(), call.outputs.size())
                        .c_str());
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    gc::Tensor result = tensor_from(results[i]);
    if (!result.defined()) result = tensor_of_numbers(results[i], call.outputs[i].dtype);
    if (!result.defined() || result.sizes() != call.outputs[i].sizes) {
      throw gc::Error(nb::str("the kernel of {} must return an array of the shape {}, not {!r}")
                          .format(name, to_string(call.outputs[i].sizes), results[i])
                          .c_str());
    }
    tensor_over(call.outputs[i]).copy_from(result);
  }
}

std::vector<gc::Type> types_from(nb::handle rule, const gc::OpSignature& in) {
  const nb::gil_scoped_acquire held;
  nb::list operands;
  for (std::size_t i = 0; i < in.size(); ++i) operands.append(nb::cast(in[i], nb::rv_policy::copy));
  const nb::object returned = rule(*operands, **to_python(in.attributes()));
  if (nb::isinstance<gc::Type>(returned)) return {nb::cast<gc::Type>(returned)};
  if (std::vector<gc::Type> types; nb::try_cast(returned, types)) return types;
  throw gc::Error(nb::str("its type rule must return a Type or a list of them, not {!r}")
                      .format(returned)
                      .c_str());
}

void register_python_op(const std::string& name, const nb::callable& kernel, std::size_t operands,
                        const std::optional<nb::callable>& type,
                        const std::optional<nb::callable>& gradient,
                        const std::vector<std::string>& attributes, bool stops_gradient) {
  gc::OpDef def{.name = name,
                .summary = "An op whose kernel is a Python function.",
                .min_operands = operands,
                .attributes = attributes,
                .type = [](const gc::OpSignature& in) { return std::vector{in[0]}; },
                .kernel = [name, run = kept_for_ever(kernel)](
                              gc::KernelCall& call) { run_kernel(name, run, call); },
                .stops_gradient = stops_gradient};
  if (type)
    def.type = [rule = kept_for_ever(*type)](const gc::OpSignature& in) {
      return types_from(rule, in);
    };
  if (gradient) {
    def.gradient = [rule = kept_for_ever(*gradient)](const gc::GradientCall& call) {
      const nb::gil_scoped_acquire held;
      const gc::ProgramScope scope(call.outputs[0]);
      return values_of(
          rule(call.inputs, call.outputs, or_none(call.seeds), **to_python(call.attributes)));
    };
  }
  gc::register_op(std::move(def));
}

}  // namespace

gc::Attributes attributes_of(const nb::dict& given) {
  gc::Attributes attributes;
  for (const auto [key, value] : given) {
    const auto name = nb::cast<std::string>(key);
    attributes.set(name, attribute_of(name, value));
  }
  return attributes;
}

nb::dict to_python(const gc::Attributes& attributes) {
  const auto convert = []<class T>(const T& value) -> nb::object {
    if constexpr (std::is_same_v<T, gc::Shape>) {
      return to_python(value);
    } else if constexpr (std::is_same_v<T, gc::Block>) {
      return nb::cast(gc::Program(*value));
    } else if constexpr (std::is_same_v<T, gc::Tensor>) {
      return nb::cast(value.clone());
    } else {
      return nb::cast(value);
    }
  };
  nb::dict converted;
  for (const auto& [name, attribute] : attributes)
    converted[name.c_str()] = std::visit(convert, attribute);
  return converted;
}

void bind_custom_ops(nb::module_& module) {
  nb::class_<gc::Type>(module, "Type",
                       "A dtype and a shape: an argument of `trace`, or what a custom op's type "
                       "rule takes and returns.")
      .def(
          "__init__",
          [](gc::Type* self, DTypeArg dtype, const std::vector<Size>& shape) {
            new (self) gc::Type{dtype, shape_of(shape)};
          },
          "dtype"_a, "shape"_a)
      .def_prop_ro(
          "dtype", [](const gc::Type& self) { return self.dtype; }, "The type of the elements.")
      .def_prop_ro(
          "shape", [](const gc::Type& self) { return to_python(self.shape); },
          nb::sig("def shape(self) -> tuple[int | Dim, ...]"), "The dims.")
      .def(
          "__eq__", [](const gc::Type& a, const gc::Type& b) { return a == b; }, nb::is_operator())
      .def("__hash__", [](const gc::Type& self) { return nb::hash(nb::cast(to_string(self))); })
      .def("__repr__", [](const gc::Type& self) { return to_string(self); });
  module.def(
      "apply",
      [](const std::string& op, const gc::Values& operands, const nb::kwargs& attributes) {
        return gc::apply(op, operands, attributes_of(attributes));
      },
      "op"_a, "operands"_a, "attributes"_a,
      "Appends any op by its name, such as a custom one, and returns the list of its results.");
  module.def(
      "register_op", register_python_op, "name"_a, "kernel"_a, nb::kw_only(), "operands"_a = 1,
      "type"_a = nb::none(), "gradient"_a = nb::none(), "attributes"_a = std::vector<std::string>(),
      "stops_gradient"_a = false,
      "Makes a custom op known to `apply` and `load`. Its name has a dot, as in 'my.cube'.\n\n"
      "`kernel(*arrays)` takes NumPy arrays and returns one, or a tuple of them. `type(*types)` "
      "returns the Type of each result; by default that is the first operand's. "
      "`gradient(inputs, outputs, seeds)` takes lists of Values, and returns a gradient or "
      "None for each input. All three also get the attributes, as keywords.");
  module.def("op_names", gc::op_names, "The names of all ops, sorted.");
}

}  // namespace bindings

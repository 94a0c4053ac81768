// Programs: building, differentiating, splitting, and their files.
#include "common.hpp"
#include "interruptible.hpp"

namespace bindings {
namespace {

using Names = std::vector<std::string>;
using Dims = std::map<std::string, std::int64_t>;

bool is_onnx(const Path& path) {
  return path.extension() == ".onnx" || path.extension() == ".ONNX";
}

std::vector<MaybeValue> or_none(const gc::Values& values) {
  std::vector<MaybeValue> found;
  found.reserve(values.size());
  for (const gc::Value& value : values)
    found.push_back(value.defined() ? MaybeValue(value) : std::nullopt);
  return found;
}

/// Returns a program with the same inputs, state and outputs, and the ops that `eval` runs.
gc::Program in_eval_mode(const gc::Program& program) {
  gc::Program copy;
  const gc::ProgramScope scope(copy);
  gc::Values inputs;
  std::map<std::string, gc::Value> state;
  for (const gc::Value& own : program.inputs())
    inputs.push_back(copy.input(own.name(), own.dtype(), own.shape()));
  for (const gc::Value& own : program.parameters())
    state[own.name()] = copy.parameter(own.name(), program.state(own.name()));
  for (const gc::Values& all : {program.inputs(), program.parameters()}) {
    for (const gc::Value& own : all) copy.freeze(own.name(), program.is_frozen(own.name()));
  }
  for (const gc::Value& own : program.buffers())
    state[own.name()] = copy.buffer(own.name(), program.state(own.name()));
  const gc::Values outputs = gc::inline_program(program, inputs, state, false);
  for (std::size_t i = 0; i < outputs.size(); ++i)
    copy.output(program.outputs()[i].name(), outputs[i]);
  return copy;
}

void bind_program(nb::module_& module) {
  using gc::Program;
  nb::class_<Program>(module, "Program",
                      "A graph of ops over named values. Its parameters and buffers share the "
                      "arrays that they are given, unless those are read-only.")
      .def(nb::init<>())
      .def(
          "copy", [](const Program& self) { return self; },
          "It has its own graph, and shares the tensors.")
      .def("in_eval_mode", in_eval_mode,
           "A copy that always behaves as in eval, and can be differentiated so.")
      .def(
          "input",
          [](Program& self, const std::string& name, gc::DType dtype,
             const std::vector<Size>& shape) { return self.input(name, dtype, shape_of(shape)); },
          "name"_a, "dtype"_a, "shape"_a)
      .def(
          "parameter",
          [](Program& self, const std::string& name, nb::handle initial) {
            return self.parameter(name, state_from(initial));
          },
          "name"_a, "initial"_a)
      .def(
          "buffer",
          [](Program& self, const std::string& name, nb::handle initial) {
            return self.buffer(name, state_from(initial));
          },
          "name"_a, "initial"_a)
      .def(
          "constant", [](Program& self, const Array& array) { return self.constant(array.tensor); },
          "array"_a)
      .def(
          "output",
          [](Program& self, const std::string& name, const gc::Value& value) {
            self.output(name, value);
          },
          "name"_a, "value"_a)
      .def("clear_outputs", &Program::clear_outputs)
      .def("update", &Program::update, "state"_a, "next"_a,
           "Writes `next` to a parameter or a buffer when a call ends.")
      .def("freeze", &Program::freeze, "name"_a, "frozen"_a = true)
      .def("is_frozen", &Program::is_frozen, "name"_a)
      .def("value", &Program::value, "name"_a)
      .def("__contains__", &Program::has_value)
      .def_prop_ro("inputs", &Program::inputs)
      .def_prop_ro("outputs", &Program::outputs)
      .def_prop_ro("parameters", &Program::parameters)
      .def_prop_ro("buffers", &Program::buffers)
      .def(
          "state",
          [](const Program& self, const std::string& name) {
            gc::Tensor tensor = self.state(name);
            if (!tensor.defined()) throw gc::Error("the parameter " + name + " has no tensor yet");
            return tensor;
          },
          "name"_a)
      .def(
          "set_state",
          [](Program& self, const std::string& name, nb::handle array) {
            self.set_state(name, state_from(array));
          },
          "name"_a, "array"_a)
      .def("__str__", [](const Program& self) { return to_string(self); });
}

void bind_files(nb::module_& module) {
  module.def(
      "load",
      [](const Path& path, const Names& train, const Names& freeze, const Names& outputs,
         const Dims& dims, const std::map<std::string, Array>& examples, bool training, bool tie,
         bool untie, bool recognise, bool free_batch, std::optional<gc::DType> floats) {
        const gc::onnx::ImportOptions options{
            train,     freeze,     training, tie,  untie,
            recognise, free_batch, outputs,  dims, tensors_of(examples),
            floats};
        const bool has_options =
            train.size() + freeze.size() + outputs.size() + dims.size() + examples.size() > 0 ||
            training || !tie || !untie || !recognise || free_batch || floats;
        if (!is_onnx(path) && has_options)
          throw gc::Error(path.string() + " is not an .onnx file, so it takes no options");
        Interruptible running;
        return is_onnx(path) ? gc::onnx::import_model(gc::onnx::read_model(path), options).program
                             : gc::load(path);
      },
      "path"_a, nb::kw_only(), "train"_a = Names(), "freeze"_a = Names(), "outputs"_a = Names(),
      "dims"_a = nb::dict(), "examples"_a = nb::dict(), "training"_a = false, "tie"_a = true,
      "untie"_a = true, "recognise"_a = true, "free_batch"_a = false, "floats"_a = nb::none(),
      "Imports an .onnx file, or reads a program that `save` wrote as JSON.");
  module.def(
      "save",
      [](const gc::Program& program, const Path& path, const std::optional<Path>& like) {
        if (!like) {
          gc::save(program, path);
          return;
        }
        if (!is_onnx(path))
          throw gc::Error("with `like`, the path must end in .onnx: " + path.string());
        gc::onnx::Model model = gc::onnx::read_model(*like);
        gc::onnx::store_weights(program, model);
        gc::onnx::write_model(model, path);
      },
      "program"_a, "path"_a, nb::kw_only(), "like"_a = nb::none(),
      "Writes ONNX or JSON, by the end of the path. With `like`, the file that it was imported "
      "from, that graph gets the new weights.");
}

void bind_control(nb::module_& module) {
  using Body =
      std::function<std::pair<gc::Values, gc::Values>(const gc::Values&, const gc::Values&)>;
  module.def(
      "cond",
      [](const gc::Value& predicate, const std::function<gc::Values()>& if_true,
         const std::function<gc::Values()>& if_false) {
        return gc::cond(predicate, if_true, if_false);
      },
      "predicate"_a, "if_true"_a, "if_false"_a,
      "Runs one branch. Each returns a list of values, of the same types.");
  module.def(
      "while_loop",
      [](const gc::Values& initial, const std::function<gc::Value(const gc::Values&)>& condition,
         const std::function<gc::Values(const gc::Values&)>& body,
         std::optional<std::int64_t> limit) {
        return gc::while_loop(initial, condition, body, {limit});
      },
      "initial"_a, "condition"_a, "body"_a, "limit"_a = nb::none());
  module.def(
      "scan",
      [](const gc::Values& initial, const gc::Values& sequences, const Body& body, bool reverse) {
        const auto turn = [&](const gc::Values& carry, const gc::Values& items) {
          auto [next, outputs] = body(carry, items);
          return gc::Scanned{std::move(next), std::move(outputs)};
        };
        gc::Scanned scanned = gc::scan(initial, sequences, turn, {reverse});
        return std::pair(std::move(scanned.carry), std::move(scanned.outputs));
      },
      "initial"_a, "sequences"_a, "body"_a, "reverse"_a = false,
      "`body(carry, items)` returns the next carry and the outputs, which are stacked.");
}

}  // namespace

void bind_programs(nb::module_& module) {
  bind_program(module);
  bind_files(module);
  bind_control(module);
  module.def("gradient", gc::gradient, "y"_a, "x"_a,
             "Of the sum of y's elements. It can be differentiated again.");
  module.def(
      "gradients",
      [](const gc::Value& y, const gc::Values& xs) { return or_none(gc::gradients(y, xs)); }, "y"_a,
      "xs"_a);
  module.def("vjp", gc::vjp, "ys"_a, "xs"_a, "seeds"_a);
  module.def("jvp", gc::jvp, "ys"_a, "xs"_a, "tangents"_a);
  module.def("hvp", gc::hvp, "y"_a, "xs"_a, "vectors"_a);
  module.def("jacobian", gc::jacobian, "y"_a, "x"_a);
  module.def("append_backward", gc::append_backward, "program"_a,
             "The joint program: it also takes seeds, and returns gradients.");
  module.def(
      "split",
      [](const gc::Program& joint) {
        gc::Split halves = gc::split(joint);
        return std::pair(std::move(halves.forward), std::move(halves.backward));
      },
      "joint"_a, "The forward and the backward half. A value has the same name in both.");
  module.def(
      "autocast",
      [](const gc::Program& program, gc::DType dtype) {
        return gc::autocast(program, {.dtype = dtype});
      },
      "program"_a, "dtype"_a = gc::bf16);
}

}  // namespace bindings

// Functions and tapes. The GIL is released while they run.
//
// Letting go of a borrowed array takes the GIL, and a call may do that while it holds its
// Function's lock. So nothing here waits for that lock with the GIL held.
#include <algorithm>

#include "common.hpp"
#include "interruptible.hpp"
#include "shared_tape.hpp"

namespace bindings {
namespace {

/// The arrays of a call: by position, by name, both, or in one dict.
class CallArguments {
 public:
  /// With a Function, which knows the inputs, numbers take an input's dtype, and names may follow
  /// positions.
  CallArguments(const nb::args& positional, const nb::kwargs& keywords,
                const gc::Function* function = nullptr)
      : function_(function) {
    if (positional.size() == 1 && nb::isinstance<nb::dict>(positional[0])) {
      add_named(nb::borrow<nb::dict>(positional[0]));
    } else {
      for (const nb::handle item : positional) in_order_.push_back(converted(item, {}));
    }
    if (!keywords.empty() && !in_order_.empty()) name_positions();
    add_named(keywords);
  }

  bool empty() const { return in_order_.empty() && by_name_.empty(); }
  gc::Arguments arguments() const {
    return by_name_.empty() ? gc::Arguments(in_order_) : gc::Arguments(by_name_);
  }

 private:
  const gc::Values& inputs() {
    if (inputs_.empty() && function_ != nullptr) {
      const nb::gil_scoped_release released;
      inputs_ = function_->program().inputs();
    }
    return inputs_;
  }

  void name_positions() {
    if (function_ == nullptr) throw nb::type_error("give all arrays by position, or all by name");
    if (in_order_.size() > inputs().size())
      throw nb::type_error("there are more arguments than the program has inputs");
    for (std::size_t i = 0; i < in_order_.size(); ++i) by_name_[inputs()[i].name()] = in_order_[i];
  }

  void add_named(const nb::dict& items) {
    for (const auto [key, item] : items) {
      const auto name = nb::cast<std::string>(key);
      if (!by_name_.emplace(name, converted(item, name)).second)
        throw nb::type_error(("the input " + name + " is given twice").c_str());
    }
  }

  gc::Tensor converted(nb::handle item, const std::optional<std::string>& name) {
    gc::Tensor tensor = item.is_none() ? gc::Tensor() : tensor_from(item);
    if (tensor.defined() || item.is_none()) return tensor;
    tensor = tensor_of_numbers(item);
    if (!tensor.defined()) {
      throw nb::type_error(
          ("the argument " + name.value_or(std::to_string(in_order_.size())) + " is a " +
           nb::inst_name(item).c_str() +
           ", which gives no memory by DLPack; a tensor of PyTorch's must be detached")
              .c_str());
    }
    const std::size_t place =
        name ? std::ranges::find(inputs(), *name, &gc::Value::name) - inputs().begin()
             : in_order_.size();
    // Floats are never truncated to integers.
    const bool adapts =
        place < inputs().size() && (is_float(inputs()[place].dtype()) || !is_float(tensor.dtype()));
    return adapts ? tensor_of_numbers(item, inputs()[place].dtype()) : tensor;
  }

  const gc::Function* function_;
  gc::Values inputs_;
  std::vector<gc::Tensor> in_order_;
  std::map<std::string, gc::Tensor> by_name_;
};

void bind_real_time(nb::module_& module) {
  using RealTime = gc::RealTimeFunction;
  nb::class_<RealTime>(
      module, "RealTimeFunction",
      "Evaluates a program on one thread, and never waits for training. It has its own "
      "copies of the weights, which other threads replace with `publish`.")
      .def(
          "__init__",
          [](RealTime* self, gc::Program program, const std::optional<std::string>& device,
             int threads, std::optional<std::uint64_t> seed) {
            const gc::Program own = std::move(program);  // another thread may edit the caller's
            const nb::gil_scoped_release released;
            new (self) RealTime(own, options_of(device, threads, std::nullopt, seed));
          },
          "program"_a, nb::kw_only(), "device"_a = nb::none(), "threads"_a = 0,
          "seed"_a = nb::none())
      .def(
          "eval",
          [](RealTime& self, const nb::args& inputs, const nb::kwargs& named) {
            const CallArguments given(inputs, named);
            Interruptible running;
            return self.eval(given.arguments());
          },
          "Runs in eval mode, on the weights that were published last.")
      .def("publish", nb::overload_cast<const gc::Function&>(&RealTime::publish), "source"_a,
           Released(), "Copies the weights of the same names, between two steps of any training.")
      .def(
          "publish",
          [](RealTime& self, gc::Program source) {
            const gc::Program own = std::move(source);
            const nb::gil_scoped_release released;
            self.publish(own);
          },
          "source"_a, "Copies a program's weights.")
      .def(
          "publish",
          [](RealTime& self, const std::map<std::string, Array>& source) {
            const gc::Batch weights = tensors_of(source);
            const nb::gil_scoped_release released;
            self.publish(weights);
          },
          "source"_a, "The weights that are left out stay as they are.");
}

}  // namespace

void bind_functions(nb::module_& module) {
  module.def("set_default_seed", &gc::set_default_seed, "seed"_a,
             "Sets the seed, at first 0, from which Functions that are given none derive theirs.");
  nb::class_<SharedTape>(
      module, "Tape",
      "What one forward call has saved. Dropping it gives its memory back to the Function.")
      .def(
          "backward",
          [](SharedTape& self, const nb::args& seeds, bool retain, const nb::kwargs& named) {
            const CallArguments given(seeds, named);
            return self.backward(given.empty() ? gc::Arguments::ones() : given.arguments(), retain);
          },
          "seeds"_a, "retain"_a = false, "named"_a,
          "The gradients of each input and parameter. With no seeds, all are ones; an output "
          "whose seed is None or left out contributes nothing.");

  const auto call = [](gc::Results (gc::Function::*method)(const gc::Arguments&) const) {
    return [method](const gc::Function& self, const nb::args& inputs, const nb::kwargs& named) {
      const CallArguments given(inputs, named, &self);
      Interruptible running;
      return (self.*method)(given.arguments());
    };
  };
  nb::class_<gc::Function>(module, "Function",
                           "A program that is ready to be called, from any number of threads. It "
                           "shares the program's state.")
      .def(
          "__init__",
          [](gc::Function* self, const gc::Program& program,
             const std::optional<std::string>& device, int threads,
             std::optional<std::size_t> memory_budget, std::optional<std::uint64_t> seed) {
            new (self) gc::Function(program, options_of(device, threads, memory_budget, seed));
          },
          "program"_a, nb::kw_only(), "device"_a = nb::none(), "threads"_a = 0,
          "memory_budget"_a = nb::none(), "seed"_a = nb::none())
      .def_prop_ro(
          "seed", [](const gc::Function& self) { return self.options().seed; },
          "The seed of its random ops, as it was given or derived from the default seed.")
      .def(
          "forward",
          [](const gc::Function& self, const nb::args& inputs, const nb::kwargs& named) {
            const CallArguments given(inputs, named, &self);
            gc::Forward forward = [&] {
              Interruptible running;
              return self.forward(given.arguments());
            }();
            return std::pair(std::move(forward.outputs),
                             std::make_unique<SharedTape>(std::move(forward.tape)));
          },
          "Runs in training mode, and returns the outputs and a tape.")
      .def("run", call(&gc::Function::run),
           "Runs in training mode, and saves nothing. This is how a whole step runs.")
      .def("eval", call(&gc::Function::eval), "Runs in eval mode, and changes no state.")
      .def("__call__", call(&gc::Function::eval))
      .def("__repr__",
           [](nb::handle self) {
             return nb::str("<Function of {!r} on {}>")
                 .format(self.attr("program")(),
                         to_string(nb::cast<const gc::Function&>(self).options().device));
           })
      .def(
          "state",
          [](const gc::Function& self, const std::string& name) {
            return or_none(self.state(name));
          },
          "name"_a, Released(), nb::sig("def state(self, name: str) -> Tensor"),
          "The tensor of a parameter or a buffer.")
      .def(
          "set_state",
          [](gc::Function& self, const std::string& name, nb::handle array) {
            const gc::Tensor tensor = state_from(array);
            const nb::gil_scoped_release released;
            self.set_state(name, tensor);
          },
          "name"_a, "array"_a,
          "Binds a parameter or a buffer to another array of the same type. No plan is rebuilt.")
      .def("program", &gc::Function::program, Released(),
           "The program, with the state that is bound now.")
      .def(
          "statistics",
          [](const gc::Function& self) {
            const gc::Statistics all = self.statistics();
            return std::map<std::string, std::size_t>{{"plans", all.plans},
                                                      {"scopes_created", all.scopes_created},
                                                      {"scopes_leased", all.scopes_leased},
                                                      {"scopes_idle", all.scopes_idle},
                                                      {"scope_bytes", all.scope_bytes}};
          },
          Released(), "The counters of the plan cache and of the pools of scopes.");
  bind_real_time(module);
}

}  // namespace bindings

// Functions and tapes. The GIL is released while they run.
//
// Letting go of a borrowed array takes the GIL, and a call may do that while it holds its
// Function's lock. So nothing here waits for that lock with the GIL held.
#include <nanobind/stl/unique_ptr.h>

#include <mutex>

#include "common.hpp"
#include "interruptible.hpp"

namespace bindings {
namespace {

using Released = nb::call_guard<nb::gil_scoped_release>;

/// The arrays of a call, by position or by name.
class CallArguments {
 public:
  CallArguments(const nb::args& positional, const nb::kwargs& named) {
    if (!positional.empty() && !named.empty())
      throw nb::type_error("give all arrays by position, or all by name");
    for (const nb::handle item : positional)
      in_order_.push_back(converted(item, std::to_string(in_order_.size())));
    for (const auto [name, item] : named)
      by_name_[nb::cast<std::string>(name)] = converted(item, nb::cast<std::string>(name));
  }

  bool empty() const { return in_order_.empty() && by_name_.empty(); }
  gc::Arguments arguments() const {
    return by_name_.empty() ? gc::Arguments(in_order_) : gc::Arguments(by_name_);
  }

 private:
  static gc::Tensor converted(nb::handle item, const std::string& place) {
    gc::Tensor tensor = item.is_none() ? gc::Tensor() : tensor_from(item);
    if (tensor.defined() || item.is_none()) return tensor;
    throw nb::type_error(
        ("the argument " + place + " is a " + nb::inst_name(item).c_str() +
         ", which gives no memory by DLPack; a tensor of PyTorch's must be detached")
            .c_str());
  }

  std::vector<gc::Tensor> in_order_;
  std::map<std::string, gc::Tensor> by_name_;
};

struct SharedTape {
  explicit SharedTape(gc::Tape own) : tape(std::move(own)) {}
  SharedTape(const SharedTape&) = delete;
  SharedTape& operator=(const SharedTape&) = delete;
  ~SharedTape() {
    const nb::gil_scoped_release released;
    tape = {};
  }

  gc::Tape tape;
  /// Two Python threads may call `backward` on the same tape.
  std::mutex mutex;
};

std::optional<gc::Tensor> or_none(const gc::Tensor& tensor) {
  return tensor.defined() ? std::optional(tensor) : std::nullopt;
}

void bind_results(nb::module_& module) {
  nb::class_<gc::Results>(
      module, "Results",
      "Outputs or gradients, by position and by name. Where there is no gradient, it has None.")
      .def("__len__", &gc::Results::size)
      .def(
          "__getitem__",
          [](const gc::Results& self, std::int64_t index) {
            const auto size = static_cast<std::int64_t>(self.size());
            if (index < -size || index >= size) throw nb::index_error();
            return or_none(self[static_cast<std::size_t>(index < 0 ? index + size : index)]);
          },
          nb::sig("def __getitem__(self, index: int, /) -> Tensor"))
      .def(
          "__getitem__",
          [](const gc::Results& self, const std::string& name) { return or_none(self[name]); },
          nb::sig("def __getitem__(self, name: str, /) -> Tensor"))
      .def("keys", &gc::Results::names, "With it, `dict(results)` and `**results` work.");
}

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
          "source"_a)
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
  bind_results(module);
  nb::class_<SharedTape>(
      module, "Tape",
      "What one forward call has saved. Dropping it gives its memory back to the Function.")
      .def(
          "backward",
          [](SharedTape& self, const nb::args& seeds, bool retain, const nb::kwargs& named) {
            const CallArguments given(seeds, named);
            Interruptible running;
            const std::scoped_lock lock(self.mutex);
            return self.tape.backward(given.empty() ? gc::Arguments::ones() : given.arguments(),
                                      retain ? gc::Retain::yes : gc::Retain::no);
          },
          "seeds"_a, "retain"_a = false, "named"_a,
          "The gradients of each input and parameter. With no seeds, all are ones; an output "
          "whose seed is None or left out contributes nothing.");

  const auto call = [](gc::Results (gc::Function::*method)(const gc::Arguments&) const) {
    return [method](const gc::Function& self, const nb::args& inputs, const nb::kwargs& named) {
      const CallArguments given(inputs, named);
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
            const CallArguments given(inputs, named);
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
      .def(
          "state",
          [](const gc::Function& self, const std::string& name) {
            return or_none(self.state(name));
          },
          "name"_a, Released(), nb::sig("def state(self, name: str) -> Tensor"))
      .def(
          "set_state",
          [](gc::Function& self, const std::string& name, nb::handle array) {
            const gc::Tensor tensor = state_from(array);
            const nb::gil_scoped_release released;
            self.set_state(name, tensor);
          },
          "name"_a, "array"_a)
      .def("program", &gc::Function::program, Released(), "With the state that is bound now.")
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
          Released());
  bind_real_time(module);
}

}  // namespace bindings

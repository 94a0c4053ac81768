#pragma once

#include <concepts>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "gradcut/detail/revision.hpp"
#include "gradcut/nn/hooks.hpp"
#include "gradcut/nn/parameter.hpp"

#pragma GCC visibility push(default)
namespace gradcut::nn {

/// As a number of input channels or features: take it from the first input.
inline constexpr std::int64_t lazy = -1;

/// Parameters and buffers by their dotted names.
using StateDict = std::map<std::string, Tensor>;

/// What did not fit in loading a StateDict.
struct LoadReport {
  std::vector<std::string> missing;
  std::vector<std::string> unexpected;
  /// As in `fc.weight is [3,4], not [3,5]`.
  std::vector<std::string> misshapen;

  bool is_complete() const { return missing.empty() && unexpected.empty() && misshapen.empty(); }
};
/// Names all that did not fit.
std::string to_string(const LoadReport& report);

/// Whether a load that is not complete is an error, which changes nothing, or loads what fits.
enum class Strict : std::uint8_t { no, yes };
/// Whether the modules below count too.
enum class Recurse : std::uint8_t { no, yes };

/// A member of the tree, and its dotted name.
template <class T>
struct Named {
  std::string name;
  T& item;
};

/// A node of a model's tree. A subclass adds its members as it is constructed:
///
///     nn::Linear& fc = add("fc", nn::Linear(8, 4));
///     nn::Parameter& gain = add_parameter("gain", gc::ones({4}));
///     gc::Value forward(gc::Value x) override { return fc(x) * gain; }
///
/// It must not be changed while another thread traces it.
class Module {
 public:
  Module() = default;
  Module(Module&& other) noexcept;
  Module& operator=(Module&&) = delete;
  virtual ~Module();

  /// Appends the module's ops to the program of its inputs, and returns its first output.
  Value operator()(const Operand& x);
  template <class... Rest>
  Value operator()(const Operand& first, const Value& second, const Rest&... rest) {
    return call({input_of(first), second, rest...}, first.where()).at(0);
  }
  /// With any number of inputs and outputs.
  Values call(Values inputs, std::source_location where = std::source_location::current());

  // Members come in the order that they were added, with dotted names. One that is shared comes
  // once.
  std::vector<Named<Module>> children() const;
  /// This one, with an empty name, and all below it.
  std::vector<Named<Module>> modules();
  std::vector<Named<Parameter>> parameters(Recurse recurse = Recurse::yes) const;
  std::vector<Named<Parameter>> buffers(Recurse recurse = Recurse::yes) const;

  /// These take dotted names. `parameter` finds buffers too.
  Module& child(const std::string& name) const;
  Parameter& parameter(const std::string& name) const;

  /// Copies of the tensors, under every name that each has. Later training does not change them.
  StateDict state_dict() const;
  /// Copies into the module's tensors, converting dtypes. A shared one needs only one of its names.
  LoadReport load_state_dict(const StateDict& tensors, Strict strict = Strict::yes);

  // These apply to all modules below too.
  /// A module that is in training when it is traced follows the kind of call, so `Function::eval`
  /// still runs it as in eval. One that is in eval stays so in every call.
  void train(bool training = true);
  void eval() { train(false); }
  void freeze(bool frozen = true);
  /// Converts the floating-point tensors. It is an error while a Program or a Function has them.
  void to(DType dtype);

  bool is_training() const;
  ModuleHooks& hooks() { return hooks_; }
  /// Call it after altering a setting of your own, so that compiled functions trace anew.
  void mark_changed() { revision_.change(); }
  /// For `compile`. It is no part of the API.
  const gradcut::detail::Revision& revision() const { return revision_; }

 protected:
  /// Override one of the two.
  virtual Value forward(Value x);
  virtual Values forward_many(const Values& inputs);
  /// Runs once, before the first `forward`. A lazy module sets its parameters here.
  virtual void initialise(const Values& /*inputs*/) {}

  template <std::derived_from<Module> T>
  T& add(const std::string& name, T module) {
    return add(name, std::make_shared<T>(std::move(module)));
  }
  /// The module may be a member of others too.
  template <std::derived_from<Module> T>
  T& add(const std::string& name, std::shared_ptr<T> module) {
    T& added = *module;
    adopt(name, std::shared_ptr<Module>(std::move(module)));
    return added;
  }
  /// With an undefined tensor it is absent: it has no name, and is in no list.
  Parameter& add_parameter(const std::string& name, const Tensor& initial);
  Parameter& add_buffer(const std::string& name, const Tensor& initial);
  Parameter& add_lazy_parameter(const std::string& name);
  Parameter& add_lazy_buffer(const std::string& name);

 private:
  friend struct detail::ModuleAccess;
  friend class Container;
  friend class Layer;

  struct Child {
    std::string name;
    std::shared_ptr<Module> module;
  };
  struct Slot {
    std::string name;
    std::unique_ptr<Parameter> parameter;
  };

  static Value input_of(const Operand& operand);
  /// The children, for a reader whose trace depends on them.
  const std::vector<Child>& entries() const;
  void adopt(const std::string& name, const std::shared_ptr<Module>& module);
  void release(Module& child);

  gradcut::detail::Revision revision_;
  /// Its place in the order in which modules were constructed. A move keeps it.
  std::uint64_t serial_ = revision_.identity();
  /// The first that adopted it, for as long as that holds it.
  Module* parent_ = nullptr;
  std::vector<Child> children_;
  std::vector<Slot> slots_;
  ModuleHooks hooks_;
  bool is_training_ = true;
  bool is_initialised_ = false;
  bool is_layer_ = false;
};

/// A module of a library. Its ops and errors point to the line that called it, not to its own.
class Layer : public Module {
 public:
  Layer() { is_layer_ = true; }
};

/// The tree, with a line for each module and the types of its own tensors.
std::string to_string(const Module& module);

}  // namespace gradcut::nn
#pragma GCC visibility pop

// The insides of modules, parameters and hooks, for the files of this folder.
#pragma once

#include <functional>
#include <mutex>

#include "gradcut/nn/module.hpp"
#include "gradcut/program.hpp"

namespace gradcut::nn::detail {

/// What tied parameters share.
struct ParameterState {
  Tensor tensor;
  bool is_buffer = false;
  bool is_lazy = false;
  bool is_frozen = false;
  /// What a lazy one's floats are converted to.
  DType dtype = f32;
  gradcut::detail::Revision revision = {};

  bool is_absent() const { return !is_lazy && !tensor.defined(); }
};

enum Moment : std::uint8_t { before_forward, after_forward, before_backward, after_backward };
using Hook = std::function<void(Module&, Values& edited, const Values& seen)>;

struct HookList {
  struct Entry {
    std::uint64_t number;
    int moment;
    Hook hook;
  };

  std::mutex mutex;
  std::vector<Entry> entries;
  std::uint64_t added = 0;
  gradcut::detail::Revision revision;
};

struct ModuleAccess {
  using VisitModule = std::function<void(const std::string& path, const Module&)>;
  using VisitParameter = std::function<void(const std::string& name, Parameter&)>;

  /// Parents first, and a shared module under each of its paths.
  static void walk(const Module& module, const std::string& path, const VisitModule& visit);
  /// A module's own parameters and buffers, without the absent ones.
  static void for_each_slot(const Module& module, const std::string& path,
                            const VisitParameter& visit);
  /// Those of all modules in a tree.
  static void walk_slots(const Module& root, const VisitParameter& visit);

  static const Module& root_of(const Module& module);
  /// As in `the Linear at encoder.fc`.
  static std::string describe(const Module& module);
  static Parameter& add_slot(Module& module, const std::string& name, ParameterState state);
  /// Throws unless a new member can have the name.
  static void require_free(const Module& module, const std::string& name);
  static void set_owner(Parameter& parameter, Module* owner) { parameter.owner_ = owner; }
  static ParameterState& state(const Parameter& parameter) { return *parameter.state_; }
  static void adopt(Module& parent, const std::string& name, const std::shared_ptr<Module>& child) {
    parent.adopt(name, child);
  }
  static void swap(ModuleHooks& a, ModuleHooks& b) { a.list_.swap(b.list_); }
  static HookList& list(const ModuleHooks& hooks) { return *hooks.list_; }
};

std::string dotted(const std::string& path, const std::string& name);
/// As in `Linear`.
std::string type_name(const Module& module);
/// The global ones, then the module's own. It tells the trace that it depends on both.
std::vector<Hook> hooks_of(Module& module, Moment moment);

/// The names that modules and parameters have in one program. The first tree that is used gets its
/// own dotted names. A later one whose names would clash gets a prefix: `module2`, and so on.
class Naming {
 public:
  static Naming& of(Program& program);

  const std::string& path(Program& program, const Module& module);
  const std::string& name(Program& program, const Module& owner, const ParameterState& state);

  /// The path of the module whose `forward` is running.
  std::string running;

 private:
  void add_tree(Program& program, const Module& root);

  /// By the identity of a revision.
  std::map<std::uint64_t, std::string> names_;
  std::size_t trees_ = 0;
};

}  // namespace gradcut::nn::detail

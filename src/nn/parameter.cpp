#include "gradcut/error.hpp"
#include "gradcut/random.hpp"
#include "nn/access.hpp"

namespace gradcut::nn {
namespace {

using detail::ModuleAccess;

/// As in PyTorch, layers are constructed without a generator in hand.
Tensor with_generator(const std::function<Tensor(Random&)>& use) {
  static std::mutex mutex;
  static Random random(0);
  const std::scoped_lock lock(mutex);
  return use(random);
}

}  // namespace

void seed(std::uint64_t value) {
  with_generator([&](Random& random) {
    random = Random(value);
    return Tensor();
  });
}
Tensor draw_uniform(const Sizes& sizes, double bound) {
  return with_generator([&](Random& random) { return random.uniform(sizes, -bound, bound); });
}
Tensor draw_normal(const Sizes& sizes, double deviation) {
  return with_generator([&](Random& random) { return random.normal(sizes, deviation); });
}

Parameter::Parameter(Module* owner, std::shared_ptr<detail::ParameterState> state)
    : owner_(owner), state_(std::move(state)) {}
Parameter::~Parameter() = default;

Parameter::operator Value() const {
  owner_->revision().watch();
  if (state_->is_absent()) return {};
  Program& program = current_program();
  const std::string name = detail::Naming::of(program).name(program, *owner_, *state_);
  if (state_->is_lazy)
    throw Error("the lazy parameter " + name + " has no size yet: call its module first");
  if (program.has_value(name)) {
    if (!program.state(name).is_same(state_->tensor))
      throw Error(name + " has another tensor in this program: build the program anew");
    return program.value(name);
  }
  if (state_->is_buffer) return program.buffer(name, state_->tensor);
  Value value = program.parameter(name, state_->tensor);
  program.freeze(name, state_->is_frozen);
  return value;
}

Tensor Parameter::tensor() const { return state_->tensor; }
bool Parameter::is_frozen() const {
  state_->revision.watch();
  return state_->is_frozen;
}
bool Parameter::is_lazy() const { return state_->is_lazy; }

void Parameter::set(const Tensor& tensor) {
  if (!tensor.defined())
    throw Error("cannot give " + ModuleAccess::describe(*owner_) + " an undefined tensor");
  state_->tensor = std::exchange(state_->is_lazy, false) && tensor.dtype() == f32
                       ? tensor.to(state_->dtype)
                       : tensor;
  state_->revision.change();
  owner_->revision().change();
}

void Parameter::tie(const Parameter& other) {
  const Tensor& own = state_->tensor;
  const Tensor& shared = other.state_->tensor;
  if (other.state_->is_absent() || other.state_->is_buffer != state_->is_buffer) {
    throw Error("cannot tie a member of " + ModuleAccess::describe(*owner_) +
                " to one that is absent, or a parameter to a buffer");
  }
  if (own.defined() && shared.defined() && own.sizes() != shared.sizes()) {
    throw Error("cannot tie " + to_string(own.sizes()) + " of " + ModuleAccess::describe(*owner_) +
                " to " + to_string(shared.sizes()) + " of " +
                ModuleAccess::describe(*other.owner_));
  }
  state_ = other.state_;
  owner_->revision().change();
}

void Parameter::freeze(bool frozen) {
  if (std::exchange(state_->is_frozen, frozen) != frozen) state_->revision.change();
}

}  // namespace gradcut::nn

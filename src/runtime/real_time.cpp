// A triple buffer of engines, which share their plans. The reader calls the front one, a publisher
// binds new tensors to the back one, and each swaps its own for the middle one by an atomic
// exchange. So they never touch the same engine, and old weights are freed by the publisher.
#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>

#include "base/fail.hpp"
#include "base/storage.hpp"
#include "gradcut/sharing.hpp"
#include "ir/rewrite.hpp"
#include "runtime/engine.hpp"

namespace gradcut {
namespace {

using ir::Graph;
using runtime::StateLock;

/// A flag in `middle`: that engine has weights that the reader has not taken yet.
constexpr unsigned fresh = 4;

/// A piece of state that `eval` reads.
struct Weight {
  std::string name;
  Type type;
  /// The copy is never written again, so engines share it until its source changes.
  Tensor copy = {};
  /// Holding the source keeps a result pool from reusing it, which would not change its version.
  Tensor source = {};
  std::uint64_t version = 0;

  bool is_copy_of(const Tensor& tensor) const {
    return source.is_same(tensor) && storage_of(tensor).version_is_reliable() &&
           storage_of(tensor).version() == version;
  }
};

}  // namespace

struct RealTimeFunction::State {
  State(Program program, Options options) {
    if (options.threads == 0) options.threads = 1;
    plans = runtime::make_plans(program, std::move(options));
    auto& variant = plans->variants[static_cast<std::size_t>(CallKind::eval)];
    for (ir::Source& source : Graph::of(program).sources) {
      if (source.is_state()) source.tensor = {};
    }
    variant = std::make_unique<runtime::Variant>(program, CallKind::eval, plans->options.hooks);
    Graph& evaluated = Graph::of(variant->program);
    for (ir::Source& source : evaluated.sources) source.tensor = {};
    ir::remove_dead_nodes(evaluated);
    const std::vector<std::uint32_t> uses = ir::use_counts(evaluated);
    for (const ir::Source& source : evaluated.sources) {
      if (!source.is_state()) continue;
      const std::string& name = evaluated.name(source.value);
      const Type& type = evaluated.type(source.value);
      names.push_back(name);
      if (uses[source.value] > 0) {
        weights.push_back({name, type});
      } else {
        // State that `eval` does not read, such as an optimiser's moments, needs no memory here.
        program.set_state(name, hollow(type.dtype, to_sizes(type.shape), {}));
      }
    }
    std::ranges::sort(names);
    for (auto& engine : engines) engine = std::make_shared<runtime::Engine>(program, plans);
  }

  /// `find` gives a weight's new tensor by its name, or an undefined one to keep the last.
  template <class Find>
  void publish(const Find& find) {
    const std::scoped_lock one_at_a_time(publishing);
    std::vector<Weight> next = weights;
    std::vector<Tensor> sources;
    StateLock lock(next.size());
    for (const Weight& weight : next) {
      const Tensor& source = sources.emplace_back(find(weight.name));
      const bool fits = source.defined()
                            ? weight.type == Type{source.dtype(), to_shape(source.sizes())}
                            : weight.copy.defined();
      if (!fits) {
        fail("{} must be {}, but got {}", printable(weight.name), to_string(weight.type),
             type_text(source));
      }
      lock.set_tensor(sources.size() - 1, source);
    }
    {
      const StateLock::Guard between_updates(lock, StateLock::Access::read);
      for (std::size_t i = 0; i < next.size(); ++i) {
        if (sources[i].defined() && !next[i].is_copy_of(sources[i])) take_copy(next[i], sources[i]);
      }
    }
    for (const Weight& weight : next) engines[back]->set_state(weight.name, weight.copy);
    engines[back]->prepare_lock();
    weights = std::move(next);
    back = middle.exchange(back | fresh) & ~fresh;
  }

  void take_copy(Weight& weight, const Tensor& source) const {
    const Device device = plans->options.device;
    weight.source = storage_of(source).version_is_reliable() ? source : Tensor();
    weight.version = storage_of(source).version();
    weight.copy = uninitialised(source.dtype(), source.sizes(), device);
    copy_tensor(source, weight.copy);
  }

  Results eval(const Arguments& inputs) {
    if (is_evaluating.exchange(true))
      fail("a RealTimeFunction is for one thread at a time: make one for each");
    const auto end_call = [](std::atomic<bool>* flag) { *flag = false; };
    const std::unique_ptr<std::atomic<bool>, decltype(end_call)> call(&is_evaluating, end_call);
    if ((middle & fresh) != 0) front = middle.exchange(front) & ~fresh;
    runtime::Lease lease;
    return engines[front]->call(CallKind::eval, inputs, lease);
  }

  std::shared_ptr<runtime::Plans> plans;
  std::array<std::shared_ptr<runtime::Engine>, 3> engines;
  /// The sorted names of all the program's state.
  std::vector<std::string> names;

  std::atomic<bool> is_evaluating = false;
  unsigned front = 0;
  std::atomic<unsigned> middle = 1;

  /// Only publishers take this mutex, which protects the members below.
  std::mutex publishing;
  unsigned back = 2;
  std::vector<Weight> weights;
};

RealTimeFunction::RealTimeFunction(const Program& program, Options options)
    : state_(std::make_unique<State>(program, std::move(options))) {
  publish(program);
}

RealTimeFunction::RealTimeFunction(RealTimeFunction&& other) noexcept = default;
RealTimeFunction& RealTimeFunction::operator=(RealTimeFunction&& other) noexcept = default;
RealTimeFunction::~RealTimeFunction() = default;

RealTimeFunction::State& RealTimeFunction::state() const {
  if (state_ == nullptr) fail("the RealTimeFunction has been moved from");
  return *state_;
}

void RealTimeFunction::warm_up(const Arguments& inputs) {
  // The results are held meanwhile, so that the pool fills up.
  std::array<Results, runtime::ResultPool::depth> held;
  for (Results& results : held) results = eval(inputs);
}

Results RealTimeFunction::eval(const Arguments& inputs) { return state().eval(inputs); }

void RealTimeFunction::publish(const Function& source) {
  state().publish([&](const std::string& name) { return source.state(name); });
}

void RealTimeFunction::publish(const Program& source) {
  state().publish([&](const std::string& name) { return source.state(name); });
}

void RealTimeFunction::publish(const std::map<std::string, Tensor>& weights) {
  for (const auto& [name, tensor] : weights) {
    if (!std::ranges::binary_search(state().names, name)) {
      fail("there is no parameter or buffer named {}{}", printable(name),
           suggestion(name, state().names));
    }
    if (!tensor.defined()) fail("cannot publish an undefined tensor as {}", printable(name));
  }
  state().publish([&](const std::string& name) {
    const auto found = weights.find(name);
    return found == weights.end() ? Tensor() : found->second;
  });
}

}  // namespace gradcut

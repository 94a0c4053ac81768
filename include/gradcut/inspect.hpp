// Looking into a program: what it is, where it is cut, whether it is right, and what it costs.
// Nothing here changes a program's state. The layout of the texts may change; that of the JSON only
// grows.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gradcut/onnx/convert.hpp"
#include "gradcut/options.hpp"
#include "gradcut/profile.hpp"

#pragma GCC visibility push(default)
namespace gradcut::inspect {

/// Numbers for symbolic dims.
using Dims = std::map<std::string, std::int64_t>;

/// A program, and the call of it that is inspected: by default `forward` and then `backward` with
/// seeds of ones.
struct Subject {
  Program program;
  /// Sizes for symbolic dims. A dim that neither these nor the inputs give gets an assumed size.
  Dims dims = {};
  /// Inputs by name. Any other input is generated.
  std::map<std::string, Tensor> inputs = {};
  /// Inspects the `eval` call instead of forward and backward.
  bool eval = false;
  Options options = {};
};

/// The dims that neither `dims` nor `inputs` gives, with the sizes that are assumed for them.
Dims assumed_dims(const Subject& subject);
/// Returns all inputs in order. Generated ones suit their use: tokens and labels are in range,
/// masks are ones, and the operand of a logarithm is positive.
std::vector<Tensor> plausible_inputs(const Subject& subject);

// ---- Summary

/// What `gradcut inspect` prints.
struct Summary {
  /// An input or an output.
  struct Port {
    std::string name;
    std::string type;
  };
  /// One module. Its figures include those of its submodules. The root's path is empty.
  struct Module {
    std::string path;
    std::int64_t parameters = 0;
    /// The floating-point operations of forward.
    std::optional<double> flops = {};
  };
  /// The bytes of training with Adam, if all gradients are held at once.
  struct Memory {
    std::size_t weights = 0;
    std::size_t gradients = 0;
    std::size_t optimiser = 0;
    std::size_t arena = 0;
    /// Inputs, outputs and seeds.
    std::size_t batch = 0;

    std::size_t total() const { return weights + gradients + optimiser + arena + batch; }
  };

  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// The opset version of each domain.
  std::map<std::string, std::int64_t> opsets;
  /// The number of ops of each kind, under the names that the file uses.
  std::map<std::string, std::size_t> ops;
  /// The modules, each before its submodules.
  std::vector<Module> modules;
  std::vector<onnx::Initialiser> state;
  /// Why the model cannot be run, and why it cannot be differentiated. Each is empty if it can.
  std::string cannot_run;
  std::string cannot_differentiate;
  std::vector<std::string> notes;
  Dims assumed;
  std::optional<Memory> memory;
};

/// Summarises a program. The inputs are assumed to need no gradient, unless nothing else has one.
Summary summarise(const Subject& subject);
/// Summarises an ONNX model. It throws for options that do not fit the model, but not for a model
/// that cannot be imported.
Summary summarise(const onnx::Model& model, const onnx::ImportOptions& import = {},
                  const Options& options = {});
/// The summary as text, and as JSON.
std::string to_string(const Summary& summary);
std::string to_json(const Summary& summary);

// ---- Dumps of the program, its passes and its plan

/// The format of a dump.
enum class Format : std::uint8_t { text, json, dot };

/// Chooses the ops that are shown. An empty filter shows all.
struct Filter {
  /// Patterns of module paths, in which `*` stands for anything. Submodules count too.
  std::vector<std::string> modules = {};
  /// The ops within `radius` steps of these values.
  std::vector<std::string> around = {};
  std::int64_t radius = 2;
};

/// Returns the ops that the filter chooses, as a program. The values that they read from other ops
/// become its inputs.
Program excerpt(const Program& program, const Filter& filter);
/// Returns the program as text, JSON or DOT. The JSON is that of `save`, without the weights.
std::string dump(const Program& program, Format format);

/// The program before and after one pass, with the shapes of the call.
struct PassChange {
  Program before;
  Program after;
};
/// Returns the change that one pass makes. `list` says which list of `Passes` holds the pass.
PassChange pass_change(const Subject& subject, Part list, const std::string& pass);
/// A unified diff of two texts; empty if they are the same.
std::string diff(const std::string& before, const std::string& after);

/// The programs that the plan runs: the two halves, or just one if there is no backward.
std::vector<Program> planned_programs(const Subject& subject);
/// Dumps the plan's steps and buffers or, in DOT, both halves with the values that cross between
/// them.
std::string dump_plan(const Subject& subject, Format format, const Filter& filter = {});

// ---- One value

/// What `gradcut why` prints.
struct Explanation {
  /// How backward gets the value.
  enum class Fate : std::uint8_t {
    /// It stays in the arena until backward has read it.
    saved,
    /// Backward reads the caller's own tensor: an input, an output or state.
    held,
    recomputed,
    shape_only,
    not_needed,
    /// A pass has done away with it.
    removed,
    /// It is a value of backward.
    backward,
  };
  /// An op of backward.
  struct Reader {
    std::string op;
    std::string result;
    std::string module;
    /// As in `the gradient of matmul y`.
    std::string purpose;
  };

  std::string name;
  std::string type;
  /// As in `relu at model.cpp:41 (encoder)`, or `a parameter`.
  std::string made_by;
  Fate fate = Fate::not_needed;
  /// The name of the value that holds this one's elements in the plan, if that is another value.
  std::string stands_as;
  std::string removed_by;
  /// The ops of backward that need the value.
  std::vector<Reader> readers;
  /// The cost of saving the value, the cost of recomputing it, and the arena of the whole call.
  std::size_t bytes = 0;
  double flops = 0;
  std::size_t arena_bytes = 0;
  /// Why the value has no gradient; empty if it has one.
  std::string no_gradient;
};

/// What becomes of a value between forward and backward, and what that costs.
Explanation why(const Subject& subject, const std::string& value);
std::string to_string(const Explanation& explanation);
std::string to_json(const Explanation& explanation);

// ---- Correctness checks

/// The result of one check.
struct Finding {
  /// One of `check_names()`.
  std::string check;
  enum class Verdict : std::uint8_t { passed, failed, skipped };
  Verdict verdict = Verdict::passed;
  std::string detail;
};

/// Options of `check`. `skip` takes names from `check_names()`.
struct CheckOptions {
  /// The device that the subject's own is compared with.
  Device against = Device(Device::Kind::reference);
  std::vector<std::string> skip = {};
};

/// The names of the checks, in their order: the verifier, checked mode, finite differences, and one
/// device against another.
std::vector<std::string> check_names();
/// Runs the checks, and returns one finding for each.
std::vector<Finding> check(const Subject& subject, const CheckOptions& checks = {});
std::string to_string(const std::vector<Finding>& findings);
std::string to_json(const std::vector<Finding>& findings);

// ---- Time and memory

/// Times each step of the call, for about `seconds` in all.
Profile profile(const Subject& subject, double seconds = 1);

/// One plan's memory and time.
struct BudgetPoint {
  std::size_t arena_bytes = 0;
  double seconds = 0;
};
/// The time of the call under ever smaller memory budgets, starting with no budget. The timings are
/// interleaved, and take about `seconds` together.
std::vector<BudgetPoint> budget_curve(const Subject& subject, double seconds = 1);

/// One page of HTML that needs no network: the graph, the arena, the profile and the budget curve.
/// It runs Graphviz's `dot`, which must be on the PATH.
std::string report(const Subject& subject, const std::string& title, double seconds = 1);

}  // namespace gradcut::inspect
#pragma GCC visibility pop

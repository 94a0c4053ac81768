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

/// A program, and the call of it that is looked at: `forward` and then `backward` with seeds of
/// ones.
struct Subject {
  Program program;
  /// For symbolic dims. One that neither these nor the inputs give is assumed.
  Dims dims = {};
  /// By name. The others are made up.
  std::map<std::string, Tensor> inputs = {};
  /// Looks at `eval` instead.
  bool eval = false;
  Options options = {};
};

/// The dims that nothing gives, with the numbers that they are taken to have.
Dims assumed_dims(const Subject& subject);
/// All inputs in order. Those that are made up suit their use: tokens and labels are in range,
/// masks are ones, and the operand of a logarithm is positive.
std::vector<Tensor> plausible_inputs(const Subject& subject);

// ---- What it is

/// What `gradcut inspect` prints.
struct Summary {
  /// An input or an output.
  struct Port {
    std::string name;
    std::string type;
  };
  /// Its figures include those of the modules within it. The root's path is empty.
  struct Module {
    std::string path;
    std::int64_t parameters = 0;
    /// Of forward.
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
  /// By domain.
  std::map<std::string, std::int64_t> opsets;
  /// How many there are of each, as the file names them.
  std::map<std::string, std::size_t> ops;
  /// Each comes before those within it.
  std::vector<Module> modules;
  std::vector<onnx::Initialiser> state;
  /// Why it cannot be run, and why it cannot be differentiated. They are empty if it can.
  std::string cannot_run;
  std::string cannot_differentiate;
  std::vector<std::string> notes;
  Dims assumed;
  std::optional<Memory> memory;
};

/// The inputs are taken to need no gradient, unless nothing else has one.
Summary summarise(const Subject& subject);
/// It throws for options that do not fit the model, and not for a model that cannot be imported.
Summary summarise(const onnx::Model& model, const onnx::ImportOptions& import = {},
                  const Options& options = {});
/// For people, and for programs.
std::string to_string(const Summary& summary);
std::string to_json(const Summary& summary);

// ---- Its stages

/// Of a dump.
enum class Format : std::uint8_t { text, json, dot };

/// Which ops are shown. An empty one lets all through.
struct Filter {
  /// Patterns of module paths, in which `*` stands for anything. Those within them count too.
  std::vector<std::string> modules = {};
  /// The ops within `radius` steps of these values.
  std::vector<std::string> around = {};
  std::int64_t radius = 2;
};

/// The ops that the filter lets through, as a program. What they read from others becomes its
/// inputs.
Program excerpt(const Program& program, const Filter& filter);
/// JSON is that of `save`, without the weights.
std::string dump(const Program& program, Format format);

/// What one pass was given and what it left, with the shapes of the call.
struct PassChange {
  Program before;
  Program after;
};
/// `list` is that of `Passes`.
PassChange pass_change(const Subject& subject, Part list, const std::string& pass);
/// A unified diff of two texts; empty if they are the same.
std::string diff(const std::string& before, const std::string& after);

/// The programs that the plan runs: the two halves, or just one if there is no backward.
std::vector<Program> planned_programs(const Subject& subject);
/// Its steps and its buffers, or in DOT both halves with what crosses between them.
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
  /// The value of the plan that has its elements, if that is another.
  std::string stands_as;
  std::string removed_by;
  /// The ops of backward that need it.
  std::vector<Reader> readers;
  /// What saving it takes, what computing it again takes, and the arena of the whole call.
  std::size_t bytes = 0;
  double flops = 0;
  std::size_t arena_bytes = 0;
  /// Why it has no gradient; empty if it has one.
  std::string no_gradient;
};

/// What becomes of a value between forward and backward, and what that costs.
Explanation why(const Subject& subject, const std::string& value);
std::string to_string(const Explanation& explanation);
std::string to_json(const Explanation& explanation);

// ---- Whether it is right

/// The result of one check.
struct Finding {
  /// One of `check_names()`.
  std::string check;
  enum class Verdict : std::uint8_t { passed, failed, skipped };
  Verdict verdict = Verdict::passed;
  std::string detail;
};

/// Of `check`. `skip` takes those of `check_names()`.
struct CheckOptions {
  /// The device that the subject's own is compared with.
  Device against = Device(Device::Kind::reference);
  std::vector<std::string> skip = {};
};

/// In their order: the verifier, checked mode, finite differences, and one device against another.
std::vector<std::string> check_names();
/// One finding for each check.
std::vector<Finding> check(const Subject& subject, const CheckOptions& checks = {});
std::string to_string(const std::vector<Finding>& findings);
std::string to_json(const std::vector<Finding>& findings);

// ---- What it costs

/// Times each step of the call, for about so many seconds in all.
Profile profile(const Subject& subject, double seconds = 1);

/// One plan's memory and time.
struct BudgetPoint {
  std::size_t arena_bytes = 0;
  double seconds = 0;
};
/// The time of the call under ever smaller memory budgets, starting from none. The timings are
/// interleaved, and take about so many seconds together.
std::vector<BudgetPoint> budget_curve(const Subject& subject, double seconds = 1);

/// One page of HTML that needs no network: the graph, the arena, the profile and the budget curve.
/// It runs Graphviz's `dot`, which must be on the PATH.
std::string report(const Subject& subject, const std::string& title, double seconds = 1);

}  // namespace gradcut::inspect
#pragma GCC visibility pop

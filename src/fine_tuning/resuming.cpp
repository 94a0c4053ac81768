#include "fine_tuning/resuming.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/storage.hpp"
#include "fine_tuning/options.hpp"
#include "gradcut/io.hpp"

namespace gradcut::fine_tuning {
namespace {

using Tensors = std::map<std::string, Tensor>;
using Resuming = detail::OptionInfo::Resuming;

std::string note_name(const std::string& option) { return "option." + option; }

/// Infers the options from the tensors of a checkpoint that has no notes, as in version 1.
Notes notes_from(const Tensors& tensors) {
  Notes notes;
  const auto note = [&](const char* option, const auto& value) {
    notes[note_name(option)] = fmt::format("{}", value);
  };
  const auto numbers = [&]<class T>(const std::string& name, std::size_t count, T /*kind*/) {
    const auto found = tensors.find(name);
    return found != tensors.end() && std::cmp_equal(found->second.count(), count)
               ? found->second.to_vector<T>()
               : std::vector<T>();
  };
  for (const char* name : {"weight_decay", "momentum", "beta1", "beta2", "alpha", "epsilon",
                           "clip_norm", "clip_value"}) {
    for (const double value : numbers(std::string("optimiser.") + name, 1, 0.0)) note(name, value);
  }
  for (const double value : numbers("optimiser.average_decay", 1, 0.0)) note("average", value);
  for (const double value : numbers("training.rate", 1, 0.0)) note("rate", value);
  if (const auto order = numbers("training.order", 4, std::int64_t{}); !order.empty()) {
    note("batch", order[1]);
    note("accumulate", order[2]);
    note("shuffle", order[3] != 0);
  }
  if (const auto random = numbers("training.random", 3, std::uint64_t{}); !random.empty())
    note("seed", random[0]);
  constexpr std::array decays{"constant", "linear", "cosine", "step", "plateau"};
  const auto schedule = numbers("training.schedule", 8, 0.0);
  if (!schedule.empty() && schedule[0] >= 0 && schedule[0] < decays.size()) {
    const std::string_view decay = decays[static_cast<std::size_t>(schedule[0])];
    note("schedule", decay);
    note("warm_up", schedule[4]);
    if (decay == "linear" || decay == "cosine") note("decay_end", schedule[1]);
    if (decay == "step" || decay == "plateau") {
      note("decay_factor", schedule[1]);
      note(decay == "step" ? "decay_every" : "decay_patience", schedule[2]);
    }
  }
  return notes;
}

/// Formats an option as a user would have typed it.
std::string typed(const detail::OptionInfo& option, std::string text) {
  if (std::holds_alternative<FineTuneOptions::Flag FineTuneOptions::*>(option.field))
    return text == "true" ? option.flag() : "--no-" + option.flag().substr(2);
  std::ranges::replace(text, '\n', ',');
  return option.flag() + ' ' + printable(text);
}

}  // namespace

Notes notes_of(const FineTuneOptions& options, std::int64_t model) {
  Notes notes{{"model", std::to_string(model)}};
  for (const detail::OptionInfo& option : detail::option_table()) {
    const std::optional<std::string> text = to_text(options, option);
    if (text && option.resuming != Resuming::free) notes[note_name(option.name)] = *text;
  }
  return notes;
}

SavedRun::SavedRun(std::string path)
    : path_(std::move(path)), tensors_(load_checkpoint(path_)), notes_(checkpoint_notes(tensors_)) {
  if (!notes_.contains("model")) notes_ = notes_from(tensors_);
}

FineTuneOptions SavedRun::continued(FineTuneOptions options) const {
  const bool knows_all = notes_.contains("model");
  for (const detail::OptionInfo& option : detail::option_table()) {
    const std::optional<std::string> given = to_text(options, option);
    const auto saved = notes_.find(note_name(option.name));
    const bool is_saved = saved != notes_.end();
    if (!given && is_saved) set_from_text(options, option, saved->second);
    if (!given || option.resuming != Resuming::fixed ||
        (is_saved ? *given == saved->second : !knows_all))
      continue;
    fail(
        "cannot resume from {} with {}: that run had {}. Leave the option out, or remove the "
        "checkpoint to start afresh",
        path_, typed(option, *given),
        is_saved ? typed(option, saved->second) : "no " + option.flag());
  }
  // The runs of version 1 tied transposed weights only on request.
  if (!knows_all && !options.tie) options.tie = false;
  return options;
}

void SavedRun::require_model(std::int64_t checksum, const Program& program,
                             const std::string& name) const {
  const auto saved = notes_.find("model");
  if (saved == notes_.end() || saved->second == std::to_string(checksum)) return;
  // If the run overwrote its own model file, that file now has the weights that the run ended with.
  const Values parameters = program.parameters();
  const auto is_result = [&](const std::string& prefix) {
    std::size_t same = 0;
    for (const Value& parameter : parameters) {
      const auto found = tensors_.find(prefix + parameter.name());
      if (found == tensors_.end()) continue;
      if (!identical(found->second.to(parameter.dtype()), program.state(parameter.name())))
        return false;
      ++same;
    }
    return same > 0;
  };
  if (is_result("") || is_result("training.best.") || is_result("optimiser.average.")) return;
  fail("cannot resume from {}: it is of another model than {}", path_, name);
}

}  // namespace gradcut::fine_tuning

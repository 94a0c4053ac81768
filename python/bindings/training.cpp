// Optimisers, and the training loop.
#include "common.hpp"
#include "training_run.hpp"

namespace bindings {
namespace {

using Names = std::vector<std::string>;
using Arrays = std::map<std::string, Array>;
using Limit = std::optional<double>;
using Count = std::optional<std::int64_t>;
using Decay = decltype(gc::Schedule::decay);

template <class Kind, class... Fields, class... Extra>
void bind_settings(nb::module_& module, const char* name, const Extra&... extra) {
  nb::class_<Kind>(module, name)
      .def("__init__", [](Kind* self, Fields... fields) { new (self) Kind{fields...}; }, extra...);
}

void bind_optimisers(nb::module_& module) {
  bind_settings<gc::SGD, double, double, bool, double>(module, "SGD", "rate"_a = 0.01,
                                                       "momentum"_a = 0.0, "nesterov"_a = false,
                                                       "weight_decay"_a = 0.0);
  bind_settings<gc::Adam, double, double, double, double, double>(
      module, "Adam", "rate"_a = 1e-3, "beta1"_a = 0.9, "beta2"_a = 0.999, "epsilon"_a = 1e-8,
      "weight_decay"_a = 0.0);
  bind_settings<gc::AdamW, double, double, double, double, double>(
      module, "AdamW", "rate"_a = 1e-3, "beta1"_a = 0.9, "beta2"_a = 0.999, "epsilon"_a = 1e-8,
      "weight_decay"_a = 0.01);
  bind_settings<gc::RMSprop, double, double, double, double, bool, double>(
      module, "RMSprop", "rate"_a = 0.01, "alpha"_a = 0.99, "epsilon"_a = 1e-8, "momentum"_a = 0.0,
      "centred"_a = false, "weight_decay"_a = 0.0);
  bind_settings<gc::Adagrad, double, double, double>(module, "Adagrad", "rate"_a = 0.01,
                                                     "epsilon"_a = 1e-10, "weight_decay"_a = 0.0);
  bind_settings<gc::LBFGS, double, std::int64_t, std::int64_t, bool>(
      module, "LBFGS", "rate"_a = 1.0, "iterations"_a = 20, "history"_a = 100,
      "line_search"_a = true);
  bind_settings<gc::LinearDecay, double>(module, "LinearDecay", "end"_a = 0.0);
  bind_settings<gc::CosineDecay, double>(module, "CosineDecay", "end"_a = 0.0);
  bind_settings<gc::StepDecay, std::int64_t, double>(module, "StepDecay", "every"_a = 1000,
                                                     "factor"_a = 0.1);
  bind_settings<gc::PlateauDecay, double, std::int64_t, double>(
      module, "PlateauDecay", "factor"_a = 0.1, "patience"_a = 10, "threshold"_a = 1e-4);
}

void bind_history(nb::module_& module) {
  nb::class_<gc::Record>(module, "Record", "A line of the log.")
      .def_ro("step", &gc::Record::step)
      .def_ro("epoch", &gc::Record::epoch)
      .def_ro("rate", &gc::Record::rate)
      .def_ro("training", &gc::Record::training)
      .def_ro("validation", &gc::Record::validation);
  nb::class_<gc::History>(module, "History")
      .def_prop_ro("records", [](const gc::History& self) { return self.records; })
      .def_ro("best_epoch", &gc::History::best_epoch)
      .def_ro("checkpoint_error", &gc::History::checkpoint_error)
      .def("to_csv", [](const gc::History& self) { return to_csv(self); })
      .def("to_svg", [](const gc::History& self) { return to_svg(self); });
}

void bind_loop(nb::module_& module) {
  using Decays = std::variant<gc::LinearDecay, gc::CosineDecay, gc::StepDecay, gc::PlateauDecay>;
  module.def(
      "train",
      [](gc::Program program, const Arrays& data, const gc::Optimiser& optimiser,
         std::int64_t epochs, std::int64_t batch, std::int64_t accumulate, bool shuffle,
         std::int64_t warm_up, const std::optional<Decays>& decay, Limit clip_norm, Limit average,
         const std::optional<Arrays>& validation, const std::string& monitor,
         std::optional<bool> maximise, Count patience, bool keep_best,
         const std::optional<Path>& checkpoint, bool resume, const OnEpoch& on_epoch,
         const std::optional<std::string>& device, int threads,
         std::optional<std::size_t> memory_budget, std::uint64_t seed, bool skip_non_finite,
         Count checkpoint_every, double checkpoint_seconds) {
        const gc::Program own = std::move(program);  // another thread may edit the caller's
        const gc::Data rows = gc::dataset(tensors_of(data));
        gc::TrainOptions options{
            .optimiser = optimiser,
            .schedule = {warm_up,
                         decay ? std::visit([](const auto& kind) { return Decay(kind); }, *decay)
                               : Decay()},
            .step = {.clip_norm = clip_norm,
                     .skip_non_finite = skip_non_finite,
                     .average = average},
            .epochs = epochs,
            .batch = batch,
            .accumulate = accumulate,
            .shuffle = shuffle,
            .seed = seed,
            .validation = validation ? gc::dataset(tensors_of(*validation)) : nullptr,
            .monitor = monitor,
            .maximise = maximise,
            .patience = patience,
            .keep_best = keep_best,
            .checkpoint = checkpoint.value_or(""),
            .checkpoint_every = checkpoint_every,
            .resume = resume,
            .options = options_of(device, threads, memory_budget, seed),
            .checkpoint_seconds = checkpoint_seconds};
        return run_training(on_epoch, [&](gc::TrainingCallback callback) {
          options.callbacks = {std::move(callback)};
          return gc::train(own, rows, options);
        });
      },
      "program"_a, "data"_a, "optimiser"_a, nb::kw_only(), "epochs"_a = 1, "batch"_a = 32,
      "accumulate"_a = 1, "shuffle"_a = true, "warm_up"_a = 0, "decay"_a = nb::none(),
      "clip_norm"_a = nb::none(), "average"_a = nb::none(), "validation"_a = nb::none(),
      "monitor"_a = "loss", "maximise"_a = nb::none(), "patience"_a = nb::none(),
      "keep_best"_a = false, "checkpoint"_a = nb::none(), "resume"_a = false,
      "on_epoch"_a = nb::none(), "device"_a = nb::none(), "threads"_a = 0,
      "memory_budget"_a = nb::none(), "seed"_a = 0, "skip_non_finite"_a = false,
      "checkpoint_every"_a = nb::none(),
      "checkpoint_seconds"_a = gc::TrainOptions().checkpoint_seconds,
      "Trains the program's own tensors. Its first output is the loss, and the data has an array "
      "for each input. `on_epoch` may return False to stop.");
  module.def(
      "evaluate",
      [](const gc::Program& program, const Arrays& data, std::int64_t batch,
         const std::optional<std::string>& device, int threads) {
        const gc::Program own = program;  // NOLINT(performance-unnecessary-copy-initialization)
        const gc::Data rows = gc::dataset(tensors_of(data));
        const nb::gil_scoped_release released;
        return gc::evaluate(own, rows, batch, options_of(device, threads, std::nullopt, 0));
      },
      "program"_a, "data"_a, nb::kw_only(), "batch"_a = 32, "device"_a = nb::none(),
      "threads"_a = 0, "The loss and the metrics over all rows, in eval mode.");
}

}  // namespace

void bind_training(nb::module_& module) {
  bind_optimisers(module);
  bind_history(module);
  bind_loop(module);
  bind_fine_tuning(module);
  module.def(
      "training_step",
      [](const gc::Program& program, const gc::Optimiser& optimiser, const Names& freeze,
         Limit clip_value, Limit clip_norm) {
        return gc::training_step(
            program, optimiser,
            {.freeze = freeze, .clip_value = clip_value, .clip_norm = clip_norm});
      },
      "program"_a, "optimiser"_a, nb::kw_only(), "freeze"_a = Names(), "clip_value"_a = nb::none(),
      "clip_norm"_a = nb::none(),
      "The program with the gradients of its first output and an update, so that `Function.run` "
      "takes a whole step.");
  module.def(
      "add_lora",
      [](const gc::Program& program, std::int64_t rank, std::optional<double> alpha,
         const Names& weights, const Names& train,
         std::uint64_t seed) { return gc::add_lora(program, {rank, alpha, weights, train, seed}); },
      "program"_a, nb::kw_only(), "rank"_a = 8, "alpha"_a = nb::none(), "weights"_a = Names(),
      "train"_a = Names(), "seed"_a = 0);
  module.def("merge_lora", gc::merge_lora, "original"_a, "adapted"_a);
}

}  // namespace bindings

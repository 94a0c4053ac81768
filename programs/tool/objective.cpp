#include "tool/objective.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace tool {
namespace {

namespace gc = gradcut;
using gc::Value;

/// What PyTorch's users mark a label with that does not count.
constexpr std::int64_t ignored = -100;

gc::Shape rows_of(const gc::Tensor& tensor) {
  gc::Shape shape = gc::to_shape(tensor.sizes());
  shape.at(0) = gc::Dim("data_rows");
  return shape;
}

void require_whole(const gc::Tensor& tensor, const std::string& source) {
  if (!gc::is_float(tensor.dtype())) return;
  const std::vector<double> numbers = tensor.to_vector<double>();
  const auto odd = std::ranges::find_if(numbers, [](double x) { return x != std::trunc(x); });
  if (odd != numbers.end())
    throw gc::Error(fmt::format("{} must hold whole numbers, but has {}", source, *odd));
}

/// Only dims of 1 are added or dropped, or a row is made flat or unfolded, so no axes can be mixed
/// up.
Value fit(const Value& x, const gc::Shape& wanted, const std::string& source,
          const std::string& use) {
  const gc::Shape own = x.shape();
  const auto is_same = [](const gc::Dim& a, const gc::Dim& b) { return !b.is_static() || a == b; };
  if (own.size() == wanted.size() &&
      std::equal(own.begin() + 1, own.end(), wanted.begin() + 1, is_same))
    return x;
  const auto dims_of = [](const gc::Shape& shape) {
    gc::Ints dims;
    for (std::size_t axis = 1; axis < shape.size(); ++axis) {
      if (shape[axis] != 1) dims.push_back(shape[axis].is_static() ? shape[axis].size() : -1);
    }
    return dims;
  };
  const gc::Ints from = dims_of(own);
  const gc::Ints to = dims_of(wanted);
  if (wanted.empty() || std::ranges::count(to, -1) > 0 ||
      gc::Sizes(from).count() != gc::Sizes(to).count() ||
      (from != to && from.size() > 1 && to.size() > 1)) {
    throw gc::Error(fmt::format("{} is {}, which does not fit {} {}", source, to_string(own), use,
                                to_string(wanted)));
  }
  gc::Shape shape = wanted;
  shape[0] = own[0];
  return gc::reshape(x, shape);
}

void add_classification(gc::Program& program, const Value& logits, const Value& labels,
                        double smoothing, std::int64_t axis) {
  program.output(
      "loss", gc::cross_entropy(logits, labels,
                                {.ignore_label = ignored, .smoothing = smoothing, .axis = axis}));
  const Value count = gc::sum(gc::cast(labels != ignored, gc::f32));
  program.output("accuracy", gc::sum(gc::cast(gc::argmax(logits, axis) == labels, gc::f32)) /
                                 gc::maximum(count, 1));
  program.output("weight", count);
}

void add_cross_entropy(gc::Program& program, const Value& logits, const Value& target,
                       const MappedData& data, double smoothing) {
  const std::string& source = data.sources.at(target_name);
  if (logits.rank() < 2)
    throw gc::Error("cross_entropy needs a dim of classes, but the output is " +
                    to_string(logits.type()));
  if (gc::is_float(target.dtype()) && target.rank() == logits.rank() && target.dim(-1) != 1) {
    program.output("loss", gc::cross_entropy(logits, gc::cast(target, logits.dtype()),
                                             {.smoothing = smoothing}));
    program.output("accuracy", gc::mean(gc::argmax(logits) == gc::argmax(target)));
    return;
  }
  require_whole(data.tensors.at(target_name), source);
  // An image's classes are its channels.
  const std::int64_t axis = logits.rank() > 3 ? 1 : std::ssize(logits.shape()) - 1;
  gc::Shape shape = logits.shape();
  if (shape[axis] == 1)
    throw gc::Error("the model gives one number for each row: use binary_cross_entropy");
  if (shape[axis].is_static() && shape[axis].size() < std::ssize(data.layout.classes)) {
    throw gc::Error(fmt::format("{} has {} classes, but the model has {}: give it a new --head",
                                source, data.layout.classes.size(), shape[axis].size()));
  }
  shape.erase(shape.begin() + axis);
  add_classification(program, logits, fit(gc::cast(target, gc::i64), shape, source, "labels of"),
                     smoothing, axis);
}

void add_next_token(gc::Program& program, const Value& logits, const gc::Values& inputs,
                    double smoothing) {
  if (inputs.empty() || logits.rank() != 3 || inputs[0].rank() != 2 ||
      gc::is_float(inputs[0].dtype()))
    throw gc::Error(
        "next_token needs tokens as the first input, and [rows, tokens, vocabulary] as the output");
  Value labels = gc::cast(inputs[0], gc::i64);
  if (program.has_value("attention_mask"))
    labels = gc::where(program.value("attention_mask") != 0, labels, ignored);
  add_classification(program, logits, gc::pad(labels, 1, -1, 1, gc::PadMode::constant, ignored),
                     smoothing, -1);
}

void add_regression(gc::Program& program, const Value& y, const Value& given,
                    const MappedData& data, const std::string& loss) {
  const std::string& source = data.sources.at(target_name);
  const bool is_binary = loss == "binary_cross_entropy";
  if (!data.layout.classes.empty() && (!is_binary || data.layout.classes.size() > 2))
    throw gc::Error(fmt::format("{} holds {} texts, which {} cannot take", source,
                                data.layout.classes.size(), loss));
  const Value target = fit(gc::cast(given, y.dtype()), y.shape(), source, "the output");
  if (is_binary) {
    const std::vector<float> numbers = data.tensors.at(target_name).to_vector();
    if (!std::ranges::all_of(numbers, [](float x) { return x >= 0 && x <= 1; }))
      throw gc::Error(source + " must lie from 0 to 1 for binary_cross_entropy");
    program.output("loss", gc::binary_cross_entropy_with_logits(y, target));
    program.output("accuracy", gc::mean((y > 0) == (target > 0.5)));
    return;
  }
  program.output("loss", loss == "mse"
                             ? gc::mse_loss(y, target)
                             : (loss == "l1" ? gc::l1_loss(y, target) : gc::huber_loss(y, target)));
  if (loss != "l1") program.output("mae", gc::l1_loss(y, target));
}

}  // namespace

const std::vector<std::string>& loss_names() {
  static const std::vector<std::string> names{
      "cross_entropy", "binary_cross_entropy", "mse", "l1", "huber", "next_token"};
  return names;
}

bool needs_target(const std::string& loss) {
  return loss != "next_token" && std::ranges::count(loss_names(), loss) > 0;
}

gc::Program make_objective(const gc::Program& model, const MappedData& data,
                           const ObjectiveRequest& request,
                           std::map<std::string, gc::Type>& fitted) {
  gc::Program program;
  const gc::ProgramScope scope(program);
  std::map<std::string, Value> state;
  for (const Value& own : model.parameters()) {
    state[own.name()] = program.parameter(own.name(), model.state(own.name()));
    program.freeze(own.name(), model.is_frozen(own.name()));
  }
  for (const Value& own : model.buffers())
    state[own.name()] = program.buffer(own.name(), model.state(own.name()));

  const auto declare = [&](const std::string& name) {
    const gc::Tensor& tensor = data.tensors.at(name);
    if (tensor.rank() == 0) throw gc::Error(data.sources.at(name) + " has no dim of rows");
    return program.input(name, tensor.dtype(), rows_of(tensor));
  };
  gc::Values inputs;
  for (const Value& own : model.inputs()) {
    const std::string& source = data.sources.at(own.name());
    if (own.rank() > 0 && own.dim(0).is_static())
      throw gc::Error(
          fmt::format("the input {} is {}, with its batch size baked in: use --free-batch",
                      own.name(), to_string(own.type())));
    if (!gc::is_float(own.dtype())) require_whole(data.tensors.at(own.name()), source);
    const Value x = fit(gc::cast(declare(own.name()), own.dtype()), own.shape(), source,
                        "the input " + own.name());
    inputs.push_back(gc::is_float(own.dtype()) && request.scale != 1 ? x * request.scale : x);
    fitted[own.name()] = x.type();
  }
  const Value target = needs_target(request.loss) ? declare(target_name) : Value();
  const gc::Values outputs = gc::inline_program(model, inputs, state);

  if (request.loss == "cross_entropy") {
    add_cross_entropy(program, outputs.at(0), target, data, request.smoothing);
  } else if (request.loss == "next_token") {
    add_next_token(program, outputs.at(0), inputs, request.smoothing);
  } else if (target.defined()) {
    add_regression(program, outputs.at(0), target, data, request.loss);
  } else {
    std::vector<std::string> names;
    for (const Value& output : model.outputs()) names.push_back(output.name());
    const auto own = std::ranges::find(names, request.loss);
    if (own == names.end())
      throw gc::Error(
          fmt::format("there is no loss {}: use one of {}, or an output of the model: {}",
                      request.loss, listed(loss_names()), listed(names)));
    program.output("loss", gc::mean(outputs[own - names.begin()]));
  }
  return program;
}

gc::Program with_head(gc::Program model, std::int64_t outputs, std::uint64_t seed) {
  Value x = model.outputs().at(0);
  if (x.rank() == 3 && model.has_value("attention_mask")) {
    const Value mask = gc::unsqueeze(gc::cast(model.value("attention_mask"), x.dtype()), {2});
    x = gc::sum(x * mask, {1}) / gc::maximum(gc::sum(mask, {1}), 1);
  } else if (x.rank() == 3 || x.rank() == 4) {
    x = gc::mean(x, x.rank() == 3 ? gc::Ints{1} : gc::Ints{2, 3});
  }
  if (x.rank() != 2 || !x.dim(1).is_static() || x.dim(1) == 0)
    throw gc::Error("a head needs features of a known width, but the output is " +
                    to_string(model.outputs()[0].type()));
  if (model.has_value("head.weight"))
    throw gc::Error("the model has a head already: leave --head out");
  const std::int64_t width = x.dim(1).size();
  const double bound = 1 / std::sqrt(static_cast<double>(width));
  const Value weight = model.parameter(
      "head.weight", gc::Random(seed).uniform({outputs, width}, -bound, bound, x.dtype()));
  const Value bias = model.parameter("head.bias", gc::zeros({outputs}, x.dtype()));
  model.clear_outputs();
  model.output(model.has_value("logits") ? "head.logits" : "logits", gc::linear(x, weight, bias));
  return model;
}

}  // namespace tool

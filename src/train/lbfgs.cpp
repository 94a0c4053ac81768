#include <algorithm>
#include <cmath>
#include <numeric>

#include "gradcut/optimisers.hpp"
#include "train/common.hpp"
#include "train/line_search.hpp"
#include "train/update.hpp"

namespace gradcut {
namespace {

using Vector = std::vector<double>;
using training::refuse;

double dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

void add(Vector& to, double factor, const Vector& other) {
  for (std::size_t i = 0; i < to.size(); ++i) to[i] += factor * other[i];
}

double largest(const Vector& vector) {
  double found = 0;
  for (const double element : vector) found = std::max(found, std::abs(element));
  return found;
}

void append(Vector& to, const Tensor& tensor) {
  const Vector elements = tensor.to_vector<double>();
  to.insert(to.end(), elements.begin(), elements.end());
}

bool is_narrow(const Tensor& weight) {
  return weight.dtype() != training::master_dtype(weight.dtype());
}

/// Appends the gradients as further outputs, and puts the names of their parameters into `names`.
Program with_gradients(Program program, std::vector<std::string>& names) {
  if (program.outputs().empty()) refuse("there is nothing to train: the program has no output");
  const training::Gradients gradients =
      training::append_gradients(program, program.outputs()[0], {});
  for (std::size_t i = 0; i < gradients.values.size(); ++i) {
    names.push_back(gradients.parameters[i].name());
    program.output("optimiser.gradient." + names.back(), gradients.values[i]);
  }
  return program;
}

}  // namespace

LBFGSSolver::LBFGSSolver(Program program, const LBFGS& settings, Options options)
    : settings_(settings),
      function_(with_gradients(std::move(program), parameters_), std::move(options)) {
  if (!(settings.rate > 0) || settings.iterations < 1 || settings.history < 1)
    refuse("the rate, the iterations and the history of L-BFGS must be positive");
}

LBFGSSolver::Point LBFGSSolver::evaluate(const Arguments& inputs) const {
  Point point{0, {}, function_.run(inputs)};
  point.loss = point.outputs[0].item();
  for (std::size_t i = point.outputs.size() - parameters_.size(); i < point.outputs.size(); ++i)
    append(point.gradient, point.outputs[i]);
  return point;
}

LBFGSSolver::Vector LBFGSSolver::weights() const {
  Vector all;
  for (const std::string& name : parameters_) {
    const Tensor weight = function_.state(name);
    const std::size_t first = all.size();
    append(all, weight);
    if (master_.empty() || !is_narrow(weight)) continue;
    // An element that differs from its rounded master copy has been set from outside.
    const Vector rounded = tensor(std::span(master_).subspan(first, weight.count()))
                               .to(weight.dtype())
                               .to_vector<double>();
    for (std::size_t i = first; i < all.size(); ++i) {
      if (rounded[i - first] == all[i]) all[i] = master_[i];
    }
  }
  return all;
}

void LBFGSSolver::move_to(const Vector& from, double length) {
  Vector moved = from;
  bool needs_master = false;
  if (length != 0) add(moved, length, direction_);
  double* next = moved.data();
  for (const std::string& name : parameters_) {
    Tensor weight = function_.state(name);
    weight.copy_from(Tensor::borrow(next, f64, weight.sizes()));
    next += weight.count();
    needs_master |= is_narrow(weight);
  }
  if (needs_master) master_ = std::move(moved);
}

/// The two-loop recursion, which multiplies the gradient by the inverse Hessian that the past moves
/// imply.
void LBFGSSolver::choose_direction(const Vector& gradient) {
  if (!direction_.empty()) {
    Vector change = gradient;
    add(change, -1, gradient_);
    for (double& element : direction_) element *= length_;
    // A pair that shows no curvature would make the inverse Hessian indefinite.
    if (dot(change, direction_) > 1e-10) {
      moves_.push_back(direction_);
      changes_.push_back(std::move(change));
    }
    for (; std::ssize(moves_) > settings_.history; changes_.erase(changes_.begin()))
      moves_.erase(moves_.begin());
  }
  direction_.assign(gradient.size(), 0);
  add(direction_, -1, gradient);
  Vector curvatures(moves_.size());
  Vector shares(moves_.size());
  for (std::size_t i = moves_.size(); i-- > 0;) {
    curvatures[i] = dot(changes_[i], moves_[i]);
    shares[i] = dot(moves_[i], direction_) / curvatures[i];
    add(direction_, -shares[i], changes_[i]);
  }
  const double scale =
      moves_.empty() ? 1 : curvatures.back() / dot(changes_.back(), changes_.back());
  for (double& element : direction_) element *= scale;
  for (std::size_t i = 0; i < moves_.size(); ++i)
    add(direction_, shares[i] - dot(changes_[i], direction_) / curvatures[i], moves_[i]);
  gradient_ = gradient;
}

Results LBFGSSolver::step(const Arguments& inputs) {
  // Every evaluation draws the same random numbers, or the losses could not be compared.
  const std::uint64_t random_calls = function_.random_calls();
  const auto evaluate_at = [&](const Vector& from, double length) {
    move_to(from, length);
    function_.set_random_calls(random_calls);
    try {
      return evaluate(inputs);
    } catch (...) {
      move_to(from, 0);
      throw;
    }
  };
  const auto is_finite = [](const Point& point) {
    return std::isfinite(point.loss) && std::isfinite(dot(point.gradient, point.gradient));
  };
  Point point = evaluate(inputs);
  Results first = point.outputs;
  if (!is_finite(point)) refuse("L-BFGS cannot start from a loss or a gradient that is not finite");
  for (std::int64_t i = 0;
       i < settings_.iterations && largest(point.gradient) > settings_.gradient_tolerance; ++i) {
    const bool is_first = direction_.empty();
    choose_direction(point.gradient);
    double size = 0;
    for (const double element : point.gradient) size += std::abs(element);
    length_ = settings_.rate * (is_first ? std::min(1.0, 1 / size) : 1);
    const double slope = dot(point.gradient, direction_);
    if (slope > -settings_.change_tolerance) break;

    const Vector from = weights();
    const double loss = point.loss;
    std::optional<double> probed;
    if (settings_.line_search) {
      length_ = training::search_line(
          {0, loss, slope}, length_, settings_.change_tolerance / largest(direction_),
          [&](double length) {
            point = evaluate_at(from, probed.emplace(length));
            return training::Probe{length, point.loss, dot(point.gradient, direction_)};
          });
    }
    if (probed != length_) point = evaluate_at(from, length_);
    if (!is_finite(point)) {
      move_to(from, length_ = 0);
      refuse(
          "a move of L-BFGS led to a loss or a gradient that is not finite: use its line search");
    }
    if (largest(direction_) * length_ <= settings_.change_tolerance ||
        std::abs(point.loss - loss) < settings_.change_tolerance)
      break;
  }
  return first;
}

std::map<std::string, Tensor> LBFGSSolver::state() const {
  const auto rows = [&](const std::vector<Vector>& vectors) {
    Vector all;
    for (const Vector& vector : vectors) all.insert(all.end(), vector.begin(), vector.end());
    return tensor(all).reshape(
        {std::ssize(vectors), std::ssize(vectors.empty() ? direction_ : vectors[0])});
  };
  std::map<std::string, Tensor> all{{"optimiser.moves", rows(moves_)},
                                    {"optimiser.changes", rows(changes_)},
                                    {"optimiser.last", rows({direction_, gradient_})},
                                    {"optimiser.length", scalar(length_)}};
  if (!master_.empty()) all["optimiser.master"] = rows({master_});
  return all;
}

void LBFGSSolver::set_state(const std::map<std::string, Tensor>& state) {
  const auto rows = [&](const std::string& name) {
    const auto found = state.find(name);
    // Before the first move, the direction and the gradient are empty.
    const auto fits = [&](const Sizes& sizes) {
      return sizes.size() == 2 && (sizes[0] == 0 || sizes[1] == std::ssize(weights()) ||
                                   (name == "optimiser.last" && sizes == Sizes{2, 0}));
    };
    if (found == state.end() || !fits(found->second.sizes()))
      refuse("the state has no {} that fits these parameters", name);
    std::vector<Vector> vectors;
    vectors.reserve(found->second.sizes()[0]);
    for (std::int64_t row = 0; row < found->second.sizes()[0]; ++row)
      vectors.push_back(found->second.slice(0, row, row + 1).to_vector<double>());
    return vectors;
  };
  std::vector<Vector> moves = rows("optimiser.moves");
  std::vector<Vector> changes = rows("optimiser.changes");
  const std::vector<Vector> last = rows("optimiser.last");
  if (moves.size() != changes.size() || last.size() != 2 || !state.contains("optimiser.length"))
    refuse("the state is not that of L-BFGS");
  const std::vector<Vector> master =
      state.contains("optimiser.master") ? rows("optimiser.master") : std::vector<Vector>();
  master_ = master.empty() ? Vector() : master[0];
  length_ = state.at("optimiser.length").item();
  moves_ = std::move(moves);
  changes_ = std::move(changes);
  direction_ = last[0];
  gradient_ = last[1];
}

}  // namespace gradcut

#include "support/random_programs.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

namespace {

namespace gc = gradcut;
using gc::Value;

/// Doubles its operand in place.
void register_doubling() {
  static const bool registered = [] {
    gc::register_op(
        {.name = "random.double",
         .type = [](const gc::OpSignature& in) { return std::vector{in[0]}; },
         .kernel =
             [](gc::KernelCall& call) {
               for (float& x : call.inputs[0].as<float>()) x *= 2;
             },
         .gradient = [](const gc::GradientCall& call) { return std::vector{call.seeds[0] * 2}; },
         .schema = [](const gc::Attributes&,
                      std::size_t) { return gc::Schema{.mutates = {0}, .aliases = {{0, 0}}}; }});
    return true;
  }();
  static_cast<void>(registered);
}

/// All values are [batch, width], stay near 1 in size, and are smooth in the computed ones: kinks
/// depend on inputs alone, so rounding cannot flip them.
class Generator {
 public:
  explicit Generator(std::uint64_t seed) : random_(seed), is_large_(seed % 8 == 0) {
    batch_ = is_large_ ? 60 + below(40) : 1 + below(9);
    widths_ = {1 + below(20), is_large_ ? 100 + below(100) : 1 + below(40)};
    for (const std::int64_t width : widths_) {
      result_.inputs.push_back(random_.normal({batch_, width}));
      pool_.push_back(program().input(name("x"), gc::f32, {"batch", width}));
    }
  }

  RandomProgram run() {
    std::optional<gc::RecomputeRegion> region;
    for (std::int64_t left = 4 + below(30); left > 0; --left) {
      if (below(6) == 0) region.reset();
      if (below(8) == 0) region.emplace(program());
      pool_.push_back(next(recent()));
    }
    region.reset();
    program().output("y", pool_.back());
    program().output("loss", gc::mean(pool_.back()) + gc::mean(pool_[below(std::ssize(pool_))]));
    for (std::int64_t left = below(3); left > 0; --left)
      program().output(name("extra"), pool_[below(std::ssize(pool_))]);
    return std::move(result_);
  }

 private:
  gc::Program& program() { return result_.program; }
  std::int64_t below(std::int64_t bound) {
    return static_cast<std::int64_t>(random_.integers({}, 0, bound).item());
  }
  std::string name(const std::string& stem) { return stem + std::to_string(names_++); }
  Value recent() { return pool_.end()[-1 - below(std::min<std::int64_t>(std::ssize(pool_), 4))]; }
  static std::int64_t width(const Value& x) { return x.dim(1).size(); }

  Value like(const Value& x) {
    Value other = pool_[below(std::ssize(pool_))];
    return width(other) == width(x) ? other : x;
  }

  Value input_like(const Value& x) const { return pool_[width(x) == widths_[0] ? 0 : 1]; }

  Value parameter(const gc::Sizes& sizes) {
    for (const Value& earlier : program().parameters()) {
      if (earlier.shape() == gc::to_shape(sizes) && below(2) == 0) return earlier;
    }
    return program().parameter(
        name("w"),
        random_.normal(sizes, sizes.size() == 2 ? 1 / std::sqrt(sizes.back() + sizes[0]) : 0.7));
  }

  Value next(const Value& x) {
    const std::int64_t n = width(x);
    const std::int64_t other = widths_[below(2)];
    switch (below(22)) {
      case 0:
        return gc::tanh(x);
      case 1:
        return gc::sigmoid(x) - 0.5;
      case 2:
        return (x + like(x)) * 0.7;
      case 3:
        return gc::sin(x) * like(x);
      case 4:
        return -x * 1 + parameter({n});
      case 5:
        return x * parameter({n});
      case 6:
        return gc::matmul(x, parameter({n, other}));
      case 7:
        return gc::tanh(gc::matmul(x, gc::transpose(parameter({other, n}))) + parameter({other}));
      case 8:
        return gc::where(input_like(x) > 0, x, like(x));
      case 9:
        return x - gc::mean(x, {below(2)}, true) * 0.5;
      case 10:
        return gc::softmax(x, below(2));
      case 11:
        return gc::dropout(x, 0.25);
      case 12:
        return gc::slice(x, 1, -1, -gc::to_end, -1);
      case 13:
        return gc::reshape(gc::transpose(x), {"batch", n});
      case 14:
        return gc::slice(gc::concat({x, like(x)}, 1), 1, n / 2, n / 2 + n);
      case 15:
        return gc::gather(x, program().constant(random_.integers({other}, -n, n)), 1);
      case 16:
        return gc::stop_gradient(x) + gc::relu(input_like(x)) * gc::cos(x);
      case 17:
        return gc::apply("random.double", {x})[0] * 0.5;
      case 18:
        return gc::transpose(gc::transpose(x) *
                             gc::exp(program().constant(random_.normal({}, 0.2))));
      case 19:
        return gc::broadcast_like(gc::mean(x, {1}, true), x);
      case 20:
        return gc::cast(gc::cast(x, gc::f64) / 1.5, gc::f32);
      default:
        return with_buffer(x);
    }
  }

  /// Backward needs the buffer's old value.
  Value with_buffer(const Value& x) {
    const Value state = program().buffer(name("state"), random_.normal({width(x)}, 0.7));
    const Value next = state * 0.5 + gc::mean(gc::tanh(x), {0}) * 0.5;
    program().update(state, next);
    return x * (below(2) == 0 ? state : next);
  }

  gc::Random random_;
  bool is_large_;
  std::int64_t batch_;
  std::array<std::int64_t, 2> widths_;
  RandomProgram result_;
  std::vector<Value> pool_;
  int names_ = 0;
};

}  // namespace

gc::Program RandomProgram::fresh() const {
  gc::Program copy = program;
  for (const auto& group : {copy.parameters(), copy.buffers()}) {
    for (const Value& state : group) copy.set_state(state.name(), copy.state(state.name()).clone());
  }
  return copy;
}

RandomProgram random_program(std::uint64_t seed) {
  register_doubling();
  return Generator(seed).run();
}

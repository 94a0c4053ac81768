// The hooks of modules.
#include "support/support.hpp"

namespace {

namespace nn = gc::nn;
using gc::Value;

nn::Lambda times(double factor) {
  return nn::Lambda([=](const Value& x) { return x * factor; });
}

double slope(nn::Module& module) {
  return gc::compile(module).forward(floats({1})).tape.backward()["x0"].item();
}

}  // namespace

TEST_CASE("forward hooks run in order, global ones first, and may replace inputs and outputs") {
  nn::Lambda layer = times(2);
  layer.hooks().before_forward([](nn::Module&, Values& inputs) { inputs[0] += 1; });
  const nn::HookHandle second =
      layer.hooks().before_forward([](nn::Module&, Values& inputs) { inputs[0] *= 10; });
  layer.hooks().after_forward(
      [](nn::Module&, const Values& inputs, Values& outputs) { outputs[0] += inputs[0]; });
  const auto f = gc::compile(layer);
  CHECK(f(floats({1})).item() == 60);
  const nn::HookHandle global =
      nn::global_hooks().before_forward([](nn::Module&, Values& inputs) { inputs[0] *= 3; });
  CHECK(f(floats({1})).item() == 120);
  global.remove();
  second.remove();
  second.remove();
  CHECK(f(floats({1})).item() == 6);
}

TEST_CASE("a forward hook can add an output, to show a module's activations") {
  nn::Sequential net(times(2), times(5));
  net[0].hooks().after_forward([](nn::Module&, const Values&, Values& outputs) {
    gc::current_program().output("seen", outputs[0]);
  });
  CHECK(gc::Function(gc::trace(net, floats({0}))).run({floats({1})})["seen"].item() == 2);
  CHECK(gc::compile(net)(floats({1})).item() == 10);
}

TEST_CASE("backward hooks edit seeds and gradients in order, and leave forward alone") {
  nn::Sequential net(times(2), times(3), times(5));
  CHECK(slope(net) == 30);
  nn::ModuleHooks& hooks = net[1].hooks();
  const nn::HookHandle first =
      hooks.before_backward([](nn::Module&, Values& seeds) { seeds[0] += 1; });
  hooks.before_backward([](nn::Module&, Values& seeds) { seeds[0] *= 10; });
  CHECK(slope(net) == (5 + 1) * 10 * 3 * 2);
  hooks.after_backward(
      [](nn::Module&, Values& gradients, const Values& seeds) { gradients[0] -= seeds[0]; });
  CHECK(slope(net) == (60 * 3 - 60) * 2);
  first.remove();
  CHECK(slope(net) == (50 * 3 - 50) * 2);
  CHECK(gc::compile(net)(floats({1})).item() == 30);
}

TEST_CASE("a global backward hook sees every module") {
  nn::Sequential net(times(2), times(3));
  const nn::HookHandle handle = nn::global_hooks().after_backward(
      [](nn::Module&, Values& gradients, const Values&) { gradients[0] += 1; });
  const double found = slope(net);
  handle.remove();
  CHECK(found == (3 + 1) * 2 + 1 + 1);
}

TEST_CASE(
    "backward hooks reach parameters, may read outer values, and are saved with the program") {
  nn::Linear layer(1, 1);
  Value scale;
  layer.hooks().before_backward([&](nn::Module&, Values& seeds) { seeds[0] *= scale; });
  layer.hooks().after_backward([&](nn::Module&, Values& gradients, const Values& seeds) {
    gradients[0] = seeds[0] + scale;
  });
  const gc::Type type{gc::f32, {"n", 1}};
  const TemporaryFolder folder;
  gc::save(
      gc::trace([&](const Value& x) { return scale = gc::stop_gradient(x * x), layer(x); }, type),
      folder / "hooked.json");
  const gc::Results gradients =
      gc::Function(gc::load(folder / "hooked.json")).forward({floats({3}, {1, 1})}).tape.backward();
  CHECK(gradients["weight"].item() == 27);
  CHECK(gradients["x0"].item() == 18);
}

TEST_CASE("a backward hook must keep the types") {
  nn::Lambda layer = times(2);
  layer.hooks().before_backward([](nn::Module&, Values& seeds) { seeds[0] = gc::sum(seeds[0]); });
  check_error([&] { slope(layer); }, {"must return (f32[1]), not (f32[])"});
}

TEST_CASE("a hook that removes itself acts once") {
  nn::Lambda layer = times(2);
  nn::HookHandle handle;
  handle = layer.hooks().after_forward([&](nn::Module&, const Values&, Values& outputs) {
    outputs[0] *= 5;
    handle.remove();
  });
  const auto f = gc::compile(layer);
  CHECK(f(floats({1})).item() == 10);
  CHECK(f(floats({1})).item() == 2);
}

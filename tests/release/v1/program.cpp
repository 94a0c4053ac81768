// A program against the C++ API of the first release. Usage: program FILES SCRATCH
#include <algorithm>
#include <cmath>
#include <iostream>
#include <sstream>

#include <gradcut/gradcut.hpp>

namespace gc = gradcut;
namespace nn = gc::nn;
namespace onnx = gc::onnx;

namespace {

void expect(bool holds, std::source_location where = std::source_location::current()) {
  if (!holds) throw std::logic_error("line " + std::to_string(where.line()) + " does not hold");
}

bool near(const gc::Tensor& tensor, const std::vector<double>& numbers) {
  return std::ranges::equal(tensor.to_vector<double>(), numbers,
                            [](double a, double b) { return std::abs(a - b) < 1e-5; });
}

void derivatives() {
  const auto cube = [](const gc::Value& x) { return gc::sum(gc::pow(x, 3)); };
  const gc::Tensor x = gc::tensor({1.0F, 2.0F});
  const auto [value, slope] = gc::value_and_grad(cube)(x);
  expect(near(value, {9}) && near(slope, {3, 12}) && near(gc::grad(gc::grad(cube))(x), {6, 12}));

  const auto loops = [](const gc::Value& items) {
    const gc::Value first =
        gc::cond(items[0] > 0, [&] { return items[0]; }, [&] { return -items[0]; });
    const gc::Values grown = gc::while_loop(
        {first}, [](const gc::Values& carry) { return carry[0] < 5; },
        [](const gc::Values& carry) { return gc::Values{2 * carry[0]}; }, {.limit = 9});
    const auto turn = [](const gc::Values& carry, const gc::Values& item) {
      return gc::Scanned{.carry = {carry[0] * item[0]}};
    };
    return gc::scan(grown, {items[gc::Slice(1, {})]}, turn, {.reverse = true}).carry[0];
  };
  expect(near(gc::compile(loops)(x), {16}) && near(gc::grad(loops)(x), {16, 8}));
}

void calls(const std::string& scratch) {
  gc::register_op({
      .name = "own.twice",
      .type = [](const gc::OpSignature& in) { return std::vector{in[0]}; },
      .kernel =
          [](gc::KernelCall& call) {
            std::ranges::transform(call.inputs[0].as<float>(), call.outputs[0].as<float>().begin(),
                                   [](float x) { return 2 * x; });
          },
      .gradient = [](const gc::GradientCall& call) { return std::vector{2 * call.seeds[0]}; },
  });
  gc::Program program;
  const gc::Value x = program.input("x", gc::f32, {"batch", 2});
  const gc::Value w = program.parameter("w", gc::tensor({3.0F, 4.0F}).reshape({2, 1}));
  program.output("y", gc::apply("own.twice", {gc::matmul(x, w).named("product")})[0]);
  expect(gc::split(gc::append_backward(program)).crossing.seeds.size() == 1);
  gc::save(program, scratch + "/program.json");

  gc::Options options{.device = gc::Device("cpu"),
                      .threads = 1,
                      .save_policy = gc::SavePolicy::all,
                      .memory_budget = 1 << 20,
                      .checked = gc::CheckedMode{.stop_at = gc::StopAt::nan}};
  options.passes.remove("fuse");
  const gc::Function function(gc::load(scratch + "/program.json"), options);
  std::vector<float> own{1, 2};
  const gc::Tensor row = gc::Tensor::borrow(own.data(), gc::f32, {1, 2});
  auto [outputs, tape] = function.forward({{"x", row}});
  expect(near(outputs["y"], {22}) &&
         near(tape.backward({gc::ones({1, 1})}, gc::Retain::yes)["x"], {6, 8}));
  expect(gc::gradcheck(program, {row}).passed);
  gc::Updater(function, gc::SGD{.rate = 0.5}).step(tape.backward());
  expect(near(function.state("w"), {2, 2}) && function.statistics().plans == 1);

  const gc::inspect::Subject subject{.program = program, .dims = {{"batch", 4}}};
  expect(gc::inspect::summarise(subject).modules.at(0).parameters == 2);
  expect(gc::inspect::why(subject, "x").fate == gc::inspect::Explanation::Fate::held);

  int errors = 0;
  try {
    function.eval({gc::zeros({1, 3})});
  } catch (const gc::Error&) {
    ++errors;
  }
  try {
    const gc::CancelScope scope([] { return true; });
    function.eval({row});
  } catch (const gc::Cancelled&) {
    ++errors;
  }
  expect(errors == 2);
}

struct Network : nn::Module {
  nn::Sequential& image =
      add("image", nn::Sequential(nn::Conv2d(1, 4, 3, {.padding = {1}}), nn::BatchNorm(nn::lazy),
                                  nn::ReLU(), nn::MaxPool({2}), nn::Flatten(2)));
  nn::TransformerBlock& block =
      add("block", nn::TransformerBlock(4, 2, {.hidden = 8, .attention = {.causal = true}}));
  nn::LSTM& lstm = add("lstm", nn::LSTM(4, 6));
  nn::Linear& head = add("head", nn::Linear(6, 2, {.bias = false}));
  nn::Parameter& gain = add_parameter("gain", gc::ones({2}));

  gc::Value forward(gc::Value x) override {
    return head(lstm(block(image(x)))[{gc::all, -1}]) * gain;
  }
};

void modules() {
  nn::seed(1);
  Network net;
  const gc::Tensor x = gc::Random(0).normal({2, 1, 4, 4});
  const gc::Tensor labels = gc::tensor<std::int64_t>({0, 1});
  const auto loss = [&](const gc::Value& images, const gc::Value& wanted) {
    return gc::cross_entropy(net(images), wanted, {.smoothing = 0.1});
  };
  const gc::Function step(
      gc::training_step(gc::trace(loss, x, labels), gc::Adam{.rate = 0.02}, {.clip_norm = 1}));
  const double first = step.run({x, labels})[0].item();
  for (int i = 0; i < 30; ++i) step.run({x, labels});
  expect(step.run({x, labels})[0].item() < 0.6 * first);
  expect(net.state_dict().contains("block.self_attn.in_proj_weight"));
  expect(net.load_state_dict(net.state_dict(), nn::Strict::no).is_complete());
}

void fine_tuning(const std::string& files, const std::string& scratch) {
  onnx::Model file = onnx::read_model(files + "/model.onnx");
  const gc::Program model = onnx::import_model(file, {.freeze = {"*.bias"}}).program;
  gc::Program objective = gc::add_lora(model, {.rank = 2, .train = {"last.weight"}});
  const gc::Value logits = objective.outputs()[0];
  objective.clear_outputs();
  objective.output("loss",
                   gc::cross_entropy(logits, objective.input("labels", gc::i64, {"batch"})));

  const auto [rows, held_out] =
      gc::split_data(gc::dataset(gc::map_tensors(files + "/rows.npz")), 0.2);
  const double before = gc::evaluate(objective, rows).at("loss");
  std::ostringstream log;
  const gc::History history = gc::train(objective, rows,
                                        {.optimiser = gc::AdamW{.rate = 0.03},
                                         .schedule = {.warm_up = 2, .decay = gc::LinearDecay{}},
                                         .epochs = 30,
                                         .batch = 8,
                                         .validation = held_out,
                                         .callbacks = {gc::progress_bar(log, false)}});
  expect(history.end == gc::History::End::finished &&
         gc::evaluate(objective, rows).at("loss") < before / 2);

  const gc::Program merged = gc::merge_lora(model, objective);
  onnx::store_weights(merged, file);
  onnx::write_model(file, scratch + "/tuned.onnx");
  expect(near(gc::load(scratch + "/tuned.onnx").state("first.weight"),
              merged.state("first.weight").to_vector<double>()));
  expect(gc::load_csv(files + "/trees.csv").classes.at("label") ==
         gc::Classes{"ash", "elm", "oak"});
}

void graph_by_hand() {
  const onnx::Graph graph = onnx::make_graph(
      "leaky", {onnx::make_node("LeakyRelu", {"x"}, {"y"}, {onnx::make_attribute("alpha", 0.5)})},
      {onnx::make_value_info("x", gc::f32, {"n"})}, {onnx::make_value_info("y", gc::f32, {"n"})});
  const gc::Function function(onnx::import_model(onnx::make_model(graph, {{"", 16}})).program);
  expect(near(function.eval({gc::tensor({-2.0F, 3.0F})})[0], {-1, 3}));
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  try {
    derivatives();
    calls(argv[2]);
    modules();
    fine_tuning(argv[1], argv[2]);
    graph_by_hand();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

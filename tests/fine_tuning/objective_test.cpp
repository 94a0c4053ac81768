// The losses that are put after a model, and the checks of its data.
#include <cmath>

#include "support/support.hpp"

namespace {

using Layer = std::function<gc::Value(const gc::Value&)>;

/// Its output is `last` of its input, through a weight of 1.
gc::Program model_of(const gc::Sizes& sizes, const Layer& last = std::identity()) {
  gc::Program model;
  gc::Shape shape = gc::to_shape(sizes);
  shape[0] = gc::Dim("batch");
  model.output(
      "y", last(model.input("x", gc::f32, shape) * model.parameter("weight", gc::scalar(1.0F))));
  return model;
}

gc::Metrics metrics_of(const gc::Program& model, const gc::Batch& data, const std::string& loss) {
  const gc::Objective objective =
      gc::make_objective(model, gc::map_data(model, data, gc::target_use(loss)), {loss});
  return gc::evaluate(objective.program, objective.rows, 3);
}

double loss_of(const gc::Tensor& x, const gc::Tensor& labels, const std::string& loss,
               const Layer& last = std::identity()) {
  return metrics_of(model_of(x.sizes(), last), {{"x", x}, {"labels", labels}}, loss).at("loss");
}

/// The same for the model as it comes back from an ONNX file.
double exported_loss_of(const gc::Tensor& x, const gc::Tensor& labels, const std::string& loss,
                        const Layer& last) {
  const gc::onnx::Model file = gc::onnx::export_program(model_of(x.sizes(), last));
  return metrics_of(gc::onnx::import_model(file).program, {{"x", x}, {"labels", labels}}, loss)
      .at("loss");
}

doctest::Approx near(double expected) { return doctest::Approx(expected).epsilon(1e-5).scale(0); }

gc::Value in_chunks(const gc::Value& x, const Layer& body) {
  const auto turn = [&](const Values& /*carry*/, const Values& items) {
    return gc::Scanned{{}, {body(items[0])}};
  };
  return gc::flatten(gc::scan({}, {gc::unsqueeze(x, {1})}, turn).outputs[0], 0, 1);
}

/// A model of tokens whose results depend on the position and on all tokens before, and which takes
/// no notice of a mask.
gc::Program language_model(bool takes_mask) {
  gc::Random random(0);
  gc::Program model;
  if (takes_mask) model.input("attention_mask", gc::i64, {"batch", "tokens"});
  const gc::Value ids = model.input("input_ids", gc::i64, {"batch", "tokens"});
  const gc::Value words = gc::gather(model.parameter("words", random.normal({7, 7})), ids);
  const gc::Value places = model.parameter("places", random.normal({8, 7}));
  model.output("logits", gc::cumsum(words, 1) + gc::gather(places, gc::arange_like(ids, 1)));
  return model;
}

gc::Tensor row(std::initializer_list<std::int64_t> values) {
  return ints(values).reshape({1, std::ssize(values)});
}

}  // namespace

TEST_CASE("a final sigmoid is left out for binary cross-entropy, behind any casts and views") {
  const gc::Tensor x = floats({5, -40, 2, 30}, {2, 2});
  const gc::Tensor labels = floats({1, 1, 0, 1}, {2, 2});
  const double expected = (std::log1p(std::exp(-5)) + 40 + std::log1p(std::exp(2))) / 4;
  for (const Layer& last : std::vector<Layer>{
           std::identity(), [](const gc::Value& z) { return gc::sigmoid(z); },
           [](const gc::Value& z) { return 1 / (1 + gc::exp(-z)); },
           [](const gc::Value& z) { return gc::cast(gc::cast(gc::sigmoid(z), gc::f16), gc::f32); },
           [](const gc::Value& z) { return gc::squeeze(gc::unsqueeze(gc::sigmoid(z), {1}), {1}); },
           [](const gc::Value& z) { return gc::transpose(gc::sigmoid(gc::transpose(z))); },
           [](const gc::Value& z) {
             return gc::concat(
                 {gc::sigmoid(gc::slice(z, 1, 0, 1)), gc::slice(gc::sigmoid(z), 1, 1, 2)}, 1);
           },
           [](const gc::Value& z) {
             return in_chunks(z, [](const gc::Value& chunk) { return gc::sigmoid(chunk); });
           }}) {
    const gc::Metrics metrics =
        metrics_of(model_of({2, 2}, last), {{"x", x}, {"labels", labels}}, "binary_cross_entropy");
    CHECK(metrics.at("loss") == near(expected));
    CHECK(metrics.at("accuracy") == 0.5);
    CHECK(exported_loss_of(x, labels, "binary_cross_entropy", last) == near(expected));
  }
  CHECK(loss_of(floats({0}, {1, 1}), floats({1}), "mse",
                [](const gc::Value& z) { return gc::sigmoid(z); }) == 0.25);
}

TEST_CASE("a final softmax is left out for cross-entropy, and its axis is that of the classes") {
  gc::Random random(0);
  const gc::Tensor x = random.normal({4, 3, 3, 3}, 30);
  const gc::Tensor labels = random.integers({4, 3, 3}, 0, 3);
  for (const std::int64_t axis : {1, 2, 3}) {
    const double expected = evaluate({x, labels}, [&](const Values& in) {
                              return gc::cross_entropy(in[0], in[1], {.axis = axis});
                            }).item();
    const Layer plain = [&](const gc::Value& z) { return gc::softmax(z, axis); };
    for (const Layer& last : std::vector<Layer>{
             plain, [&](const gc::Value& z) { return gc::log_softmax(z, axis); },
             [&](const gc::Value& z) { return gc::cast(plain(z), gc::f16); },
             [&](const gc::Value& z) { return gc::squeeze(gc::unsqueeze(plain(z), {1}), {1}); },
             [&](const gc::Value& z) { return gc::exp(z) / gc::sum(gc::exp(z), {axis}, true); },
             [&](const gc::Value& z) {
               const gc::Value powers = gc::exp(z - gc::max(z, {axis}, true));
               return powers / gc::sum(powers, {axis}, true);
             },
             [&](const gc::Value& z) { return in_chunks(z, plain); }}) {
      CHECK(loss_of(x, labels, "cross_entropy", last) == near(expected));
      CHECK(exported_loss_of(x, labels, "cross_entropy", last) == near(expected));
    }
  }
  check_error(
      [&] {
        loss_of(x, ints({0, 0, 0, 0}), "cross_entropy",
                [](const gc::Value& z) { return gc::flatten(gc::softmax(z), 1); });
      },
      {"Softmax", "--outputs"});
}

TEST_CASE("labels, one-hot rows and probabilities agree on the axis of the classes") {
  gc::Random random(1);
  for (const auto& [sizes, classes] : std::vector<std::pair<gc::Sizes, std::int64_t>>{
           {{4, 3}, 1}, {{4, 3, 3}, 2}, {{4, 3, 3, 3}, 1}, {{4, 3, 5}, 1}, {{4, 5, 6, 3}, 3}}) {
    const std::int64_t axis = classes;
    const gc::Tensor x = random.normal(sizes);
    const gc::Tensor labels =
        evaluate({random.normal(sizes)}, [&](const Values& in) { return gc::argmax(in[0], axis); });
    const gc::Tensor hot = evaluate({labels}, [&](const Values& in) {
      gc::Ints order(sizes.size() - 1);
      std::iota(order.begin(), order.end(), 0);
      order.insert(order.begin() + axis, std::ssize(order));
      return gc::permute(gc::one_hot(in[0], 3), order);
    });
    const double expected = evaluate({x, labels}, [&](const Values& in) {
                              return gc::cross_entropy(in[0], in[1], {.axis = axis});
                            }).item();
    INFO(to_string(sizes));
    for (const gc::Tensor& target : {labels, labels.to(gc::f64), hot.to(gc::f32), hot.to(gc::u8)})
      CHECK(loss_of(x, target, "cross_entropy") == near(expected));
  }
}

TEST_CASE("next_token obeys labels, and padding on either side changes nothing") {
  const gc::Tensor tokens = row({1, 2, 3, 4});
  const gc::Tensor logits = gc::Function(language_model(false)).eval({tokens})[0];
  const std::vector<double> losses =
      evaluate({logits, row({2, 3, 4, 0})}, [](const Values& in) {
        return gc::cross_entropy(in[0], in[1], {.reduction = gc::Reduction::none});
      }).to_vector<double>();
  CHECK(metrics_of(language_model(false), {{"input_ids", tokens}}, "next_token").at("loss") ==
        near((losses[0] + losses[1] + losses[2]) / 3));

  const gc::Tensor padded =
      ints({0, 0, 1, 2, 3, 4, 6, 1, 2, 3, 4, 6, 1, 2, 3, 4, 5, 5}).reshape({3, 6});
  const gc::Tensor mask =
      ints({0, 0, 1, 1, 1, 1, 0, 1, 1, 1, 1, 0, 1, 1, 1, 1, 0, 0}).reshape({3, 6});
  const gc::Tensor labels =
      evaluate({padded}, [](const Values& in) { return gc::where(in[0] == 2, -100, in[0]); });
  for (const bool takes_mask : {true, false}) {
    gc::Batch data{{"input_ids", padded}, {"attention_mask", mask}};
    CHECK(metrics_of(language_model(takes_mask), data, "next_token").at("loss") ==
          near((losses[0] + losses[1] + losses[2]) / 3));
    data["labels"] = labels;
    CHECK(metrics_of(language_model(takes_mask), data, "next_token").at("loss") ==
          near((losses[1] + losses[2]) / 2));
  }
}

TEST_CASE("targets that are out of range are named before any call, with a hint") {
  const gc::Tensor x = gc::zeros({3, 3});
  const auto refuses = [](const gc::Tensor& input, const gc::Tensor& labels,
                          const std::string& loss, const Names& words) {
    check_error([&] { loss_of(input, labels, loss); }, words);
  };
  refuses(x, ints({1, 2, 3}), "cross_entropy", {"from 1 to 3", "0 to 2", "subtract 1"});
  refuses(x, ints({0, 2, 7}), "cross_entropy", {"from 0 to 7", "--head"});
  refuses(x, ints({0, -1, 2}), "cross_entropy", {"must be -100"});
  refuses(x, ints({-100, -100, -100}), "cross_entropy", {"every label"});
  refuses(x, floats({0, 1, 0.5}), "cross_entropy", {"whole numbers, but has 0.5"});
  refuses(x, gc::full({3, 3}, 2), "cross_entropy", {"from 0 to 1"});
  refuses(gc::zeros({3, 1}), ints({1, 2, 1}), "binary_cross_entropy", {"subtract 1"});
  refuses(gc::zeros({3, 1}), floats({1, NAN, 1}), "binary_cross_entropy", {"nan"});
}

TEST_CASE("data is scaled before it is narrowed, and a scalar serves every row") {
  gc::Program model;
  const gc::Value x = model.input("x", gc::f16, {"batch", 1});
  model.output("y", x * gc::cast(model.input("factor", gc::u8, {}), gc::f16));
  gc::Batch data{
      {"x", floats({0x1p20F, 0x1p21F})}, {"factor", gc::scalar(300)}, {"labels", floats({0, 0})}};
  const auto loss = [&] {
    const gc::Objective objective = gc::make_objective(
        model, gc::map_data(model, data, gc::TargetUse::required, {.scale = 0x1p-12}), {"mse"});
    return gc::evaluate(objective.program, objective.rows).at("loss");
  };
  check_error(loss, {"factor has 300", "u8"});
  data["factor"] = gc::scalar(2);
  CHECK(loss() == (512.0 * 512 + 1024 * 1024) / 2);
}

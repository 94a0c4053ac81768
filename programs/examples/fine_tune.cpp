// Fine-tunes an ONNX encoder under a new head that classifies. DATA has the model's inputs by name,
// and `labels`. The weights go back into a copy of the file, and the head goes beside it.
// Usage: fine_tune MODEL.onnx DATA.npz TUNED.onnx [STEPS]

#include <algorithm>

#include <gradcut/gradcut.hpp>

#include "example.hpp"
#include "progress.hpp"

namespace gc = gradcut;
namespace nn = gc::nn;

namespace {

void run(const CommandLine& command) {
  if (command.words.size() < 3)
    throw gc::Error("usage: fine_tune MODEL.onnx DATA.npz TUNED.onnx [STEPS]");
  gc::onnx::Model file = gc::onnx::read_model(command.words[0]);
  std::map<std::string, gc::Tensor> data = gc::load_tensors(command.words[1]);
  if (!data.contains("labels")) throw gc::Error(command.words[1] + " has no labels");
  const std::int64_t classes = std::ranges::max(data["labels"].to_vector<std::int64_t>()) + 1;

  const gc::Program imported = gc::onnx::import_model(file).program;
  nn::ProgramModule encoder(imported);  // it shares the program's tensors
  nn::Linear head(nn::lazy, classes);

  gc::Program program;
  gc::Values inputs;
  for (const gc::Value& input : imported.inputs())
    inputs.push_back(program.input(input.name(), input.dtype(), input.shape()));
  gc::Value features = encoder.call(inputs)[0];
  if (features.rank() == 3) features = features[{gc::all, 0}];  // a text's first token
  program.output("loss", gc::cross_entropy(head(features),
                                           program.input("labels", gc::i64, {features.dim(0)})));

  const gc::Function step(gc::training_step(program, gc::Adam{.rate = 2e-4}));
  std::cout << "first loss " << step.eval(data)[0].item() << '\n';
  const int steps = command.number(3, 100);
  for (int done = 1; done <= steps; ++done)
    show_progress("tuning", done, steps, step.run(data)[0].item());
  std::cout << "last loss " << step.eval(data)[0].item() << '\n';

  gc::onnx::store_weights(imported, file);
  gc::onnx::write_model(file, command.words[2]);
  gc::save_tensors(head.state_dict(), command.words[2] + ".head.npz");
}

}  // namespace

int main(int argc, char** argv) { return run_example(argc, argv, run); }

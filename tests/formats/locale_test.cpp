// A host may have set a locale in which 1234.5 is written 1.234,5.
#include <clocale>
#include <locale>

#include "support/programs.hpp"
#include "support/training.hpp"

namespace {

/// All that we write with numbers in it, and what comes back from it.
Names texts() {
  const TemporaryFolder folder;
  const Problem problem(1200);
  gc::Program program = problem.objective();
  program.output("scaled", program.value("loss") * 1234.5);
  gc::save(program, folder / "model.json");
  gc::save(program, folder / "model.onnx");
  gc::save_tensor(problem.tensors.at("x"), folder / "x.npy");
  const gc::History history =
      gc::train(gc::load(folder / "model.json"), problem.data(), {.batch = 1});
  const gc::Table table = gc::load_csv(folder.write("rows.csv", "x,y\n1234.5,1e-3\n"));
  return {folder.read("model.json"),
          folder.read("x.npy"),
          to_string(gc::onnx::read_model(folder / "model.onnx")),
          to_string(gc::load(folder / "model.onnx")),
          to_csv(history),
          to_svg(history),
          to_string(table.columns.at("x")),
          to_json(gc::inspect::summarise({program})),
          gc::inspect::dump(program, gc::inspect::Format::dot)};
}

}  // namespace

TEST_CASE("a locale with a decimal comma changes no file") {
  const Names usual = texts();
  const TemporaryFolder folder;
  REQUIRE(
      Process({"localedef", "-i", "de_DE", "-f", "ISO-8859-1", folder / "de_DE"}).wait().status ==
      0);
  setenv("LOCPATH", (folder / "").c_str(), 1);
  std::locale::global(std::locale("de_DE"));
  const std::string half = std::to_string(0.5);
  const Names german = texts();
  std::locale::global(std::locale::classic());
  CHECK(half == "0,500000");
  for (std::size_t i = 0; i < usual.size(); ++i)
    CHECK_MESSAGE(bool(german[i] == usual[i]), "text ", i);
}

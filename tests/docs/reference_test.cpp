// The op reference is generated from the registry. GRADCUT_UPDATE_DOCS=1 has this test rewrite it.
#include <cstdlib>
#include <fstream>
#include <iterator>

#include "base/fail.hpp"
#include "ir/op_record.hpp"
#include "support/programs.hpp"

namespace {

std::string operands_of(const gc::OpDef& op) {
  if (op.max_operands == gc::OpDef::any_number) return fmt::format("{} or more", op.min_operands);
  return op.max_operands > op.min_operands
             ? fmt::format("{} to {}", op.min_operands, op.max_operands)
             : std::to_string(op.min_operands);
}

std::string gradient_of(const gc::ir::OpRecord& op) {
  if (op.name == "unwind") return "refused";
  return op.stops_gradient ? "none" : "yes";
}

std::string op_reference() {
  std::string text =
      "# Ops\n\n"
      "These are the ops that programs hold, and that `apply` takes by name. The functions of\n"
      "[`ops.hpp`](../include/gradcut/ops.hpp), "
      "[`functional.hpp`](../include/gradcut/functional.hpp) and\n"
      "[`losses.hpp`](../include/gradcut/losses.hpp) emit them. This page is generated from the "
      "registry by\n"
      "`GRADCUT_UPDATE_DOCS=1 scripts/test docs`.\n\n"
      "| Op | Operands | Attributes | Gradient | Result |\n|---|---|---|---|---|\n";
  for (const std::string& name : gc::op_names()) {
    const gc::ir::OpRecord& op = gc::ir::find_record(name);
    text += fmt::format("| `{}` | {} | {} | {} | {} |\n", name, operands_of(op),
                        gc::join(op.attributes), gradient_of(op), op.summary);
  }
  return text;
}

}  // namespace

TEST_CASE("docs/ops.md is what the registry gives") {
  const std::string path = source_path("docs/ops.md");
  if (std::getenv("GRADCUT_UPDATE_DOCS") != nullptr) std::ofstream(path) << op_reference();
  std::ifstream file(path);
  CHECK(std::string(std::istreambuf_iterator<char>(file), {}) == op_reference());
}

#pragma once

#include "gradcut/nn/module.hpp"
#include "gradcut/program.hpp"

#pragma GCC visibility push(default)
namespace gradcut::nn {

/// A program, such as an imported model, as a module. It shares the program's tensors, and its tree
/// follows the dots in their names. Its inputs and outputs are the program's, in order.
class ProgramModule : public Module {
 public:
  explicit ProgramModule(Program program);

 protected:
  Values forward_many(const Values& inputs) override;

 private:
  Program program_;
  /// The parameters and buffers, by their names in the program.
  std::map<std::string, Parameter*> state_;
};

}  // namespace gradcut::nn
#pragma GCC visibility pop

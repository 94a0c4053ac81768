// Each layer and loss. cases.py has PyTorch's under the same names.
#pragma once

#include "gradcut/gradcut.hpp"

namespace oracle {

struct Case {
  std::shared_ptr<gradcut::nn::Module> model;
  std::function<gradcut::Values(const gradcut::Values&)> run;
};

std::map<std::string, Case> cases();

}  // namespace oracle

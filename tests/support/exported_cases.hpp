// The op cases as ONNX models, each with what our own run of it gives.
#pragma once

#include "support/op_cases.hpp"

namespace op_cases {

struct Exported {
  gradcut::onnx::Model model;
  std::map<std::string, gradcut::Tensor> inputs;
  std::map<std::string, gradcut::Tensor> outputs;
};

/// The joint program of each case, in each dtype, with dims that are static and that are unknown.
void for_each_export(
    const std::function<void(const std::string& name, const Exported&)>& visit,
    const std::function<void(const std::string& name, const gradcut::Error&)>& on_error);

}  // namespace op_cases

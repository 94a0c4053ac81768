// The commands `train` and `eval`.
#pragma once

#include "tool/objective.hpp"

namespace tool {

struct EvalRequest {
  ModelRequest model;
  DataRequest data;
  ObjectiveRequest objective;
  /// Of these, `eval` heeds the batch and the Function's own.
  gradcut::TrainOptions options;
  bool json = false;
};
void eval(const EvalRequest& request);

struct TrainRequest : EvalRequest {
  std::string output;
  std::vector<std::string> validation_files;
  std::optional<double> validation_share;
  std::optional<std::int64_t> head;
  std::optional<gradcut::LoraOptions> lora;
  std::optional<gradcut::DType> precision;
  std::string log;
  std::string curve;
  bool drops_checkpoint = false;
};
/// False if it was interrupted.
bool train(TrainRequest request);

}  // namespace tool

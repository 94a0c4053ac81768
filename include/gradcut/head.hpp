// A new last layer for a model.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "gradcut/onnx/model.hpp"
#include "gradcut/program.hpp"

#pragma GCC visibility push(default)
namespace gradcut {

/// Options of `add_head`.
struct HeadOptions {
  std::int64_t outputs = 1;
  /// The name of the value that the head takes as input. By default that is the first output or, in
  /// a classifier, the input of its last layer. A model counts as a classifier if it ends in a
  /// Softmax, or its output or its last module is named logits, scores, fc, classifier or head.
  std::string after = {};
  /// Takes the mean over the tokens that `attention_mask` keeps. Otherwise each token has outputs
  /// of its own. An image is always pooled.
  bool pools = true;
  /// The loss that will be trained. A classifier keeps its Softmax or its Sigmoid, and its output's
  /// name, if this loss goes with it.
  std::string loss = {};
  std::uint64_t seed = 0;
};

/// What `add_head` has done.
struct Head {
  /// The head's name, which is `head` unless the model already uses that. Its parameters are
  /// `<name>.weight` and `<name>.bias`.
  std::string name;
  /// A sentence that says where the head was put, and why.
  std::string choice;
};

/// Makes a new linear layer the model's only output, `logits`, and drops all that nothing needs any
/// more.
Head add_head(Program& model, const HeadOptions& options);
/// Adds the head to an ONNX model's own graph, which keeps its opset and its metadata. `dims` are
/// for a model that cannot be imported without them.
Head add_head(onnx::Model& model, const HeadOptions& options,
              const std::map<std::string, std::int64_t>& dims = {});

}  // namespace gradcut
#pragma GCC visibility pop

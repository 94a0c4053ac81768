// A new last layer for a model.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "gradcut/onnx/model.hpp"
#include "gradcut/program.hpp"

#pragma GCC visibility push(default)
namespace gradcut {

/// Of `add_head`.
struct HeadOptions {
  std::int64_t outputs = 1;
  /// The value that the head takes. By default that is the first output or, in a classifier, what
  /// its last layer took. A classifier ends in a Softmax, or its output or its last module is named
  /// logits, scores, fc, classifier or head.
  std::string after = {};
  /// Takes the mean over the tokens that `attention_mask` keeps. Otherwise each token has outputs
  /// of its own. An image is always pooled.
  bool pools = true;
  /// A classifier keeps its Softmax or its Sigmoid, and its output's name, if this loss goes with
  /// it.
  std::string loss = {};
  std::uint64_t seed = 0;
};

/// What `add_head` has done.
struct Head {
  /// Its parameters are `<name>.weight` and `<name>.bias`. It is `head` unless the model has one.
  std::string name;
  /// Where it went, and why, as a sentence.
  std::string choice;
};

/// Makes a new linear layer the model's only output, `logits`, and drops all that nothing needs any
/// more.
Head add_head(Program& model, const HeadOptions& options);
/// The same in a file's own graph, which keeps its opset and its metadata. `dims` are for a
/// file that cannot be imported without them.
Head add_head(onnx::Model& model, const HeadOptions& options,
              const std::map<std::string, std::int64_t>& dims = {});

}  // namespace gradcut
#pragma GCC visibility pop

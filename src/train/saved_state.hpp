// What a checkpoint holds of a model, and how it recognises that model and its data again.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "gradcut/data.hpp"
#include "gradcut/program.hpp"

namespace gradcut::training {

using Tensors = std::map<std::string, Tensor>;

/// The buffer that holds the base-2 logarithm of the scale of a float16 model's loss.
inline constexpr const char* scale_exponent_name = "optimiser.scale_exponent";

/// The CRC-32 of a tensor's elements, or of any bytes, which goes on from `before`.
std::int64_t checksum(const Tensor& tensor, std::int64_t before = 0);
std::int64_t checksum(std::string_view bytes, std::int64_t before = 0);
/// That of the rows which a program takes. Of very large data it reads an even sample. No data, and
/// data that is different at each read, each have a negative number of their own.
std::int64_t checksum(const Program& program, const Data& data);

/// The parameters that are not trained. A checkpoint holds their checksums in place of them.
class FrozenWeights {
 public:
  FrozenWeights(const Program& program, const std::vector<std::string>& trained);

  /// One that the host has changed in the meantime stays in the state.
  void leave_out(Tensors& state) const;
  /// Completes a checkpoint's tensors with the program's own. Throws if those are other ones.
  void put_back(Tensors& state) const;

 private:
  struct Weight {
    Tensor tensor;
    std::int64_t checksum;
  };
  std::map<std::string, Weight> weights_;
};

/// Copies each tensor from the one of its name in a checkpoint. It throws, and copies nothing, if
/// the checkpoint lacks one, or has state that belongs neither here nor `elsewhere`.
void load_state(const Tensors& own, const Tensors& saved, const std::set<std::string>& elsewhere);

}  // namespace gradcut::training

// The arrays of tensor files. NumPy's files may also hold text or Python objects.
#pragma once

#include <map>
#include <string>

#include "data/classes.hpp"
#include "formats/npy.hpp"
#include "gradcut/data.hpp"

namespace gradcut::data {

/// An array that holds no numbers. Nothing is decoded until it is needed, so an unused array never
/// causes an error. Objects are never unpickled.
class OtherArray {
 public:
  explicit OtherArray(std::string_view npy_bytes);

  const Sizes& sizes() const { return header_.sizes; }
  /// Whether the array's dtype is `U` or `S`.
  bool is_text() const;
  /// Describes what the array holds, for an error message.
  std::string contents() const;

  // The remaining methods are for arrays of text. `encoding` applies to the dtype `S`, and `name`
  // is for errors.

  /// Whether some text occurs twice, as labels do and file names do not.
  bool has_repeats() const;
  Names texts(const std::string& name, const std::string& encoding) const;
  /// Returns the class indices as i64. If `classes` is empty, it receives those that are found.
  Tensor labels(const std::string& name, const std::string& encoding, Classes& classes) const;

 private:
  std::size_t count() const;
  std::string_view element(std::size_t index) const;
  std::string text(std::size_t index, const std::string& name, const std::string& encoding) const;

  std::shared_ptr<const std::string> bytes_;
  formats::NpyArray header_;
  /// The bytes of one text, or 0 if the array is not text.
  std::size_t width_ = 0;
};

struct Arrays {
  Batch tensors;
  std::map<std::string, OtherArray> others = {};
};

/// Maps a file as `map_tensors` does, but also returns the arrays that hold no numbers.
Arrays map_file(const std::string& path);

}  // namespace gradcut::data

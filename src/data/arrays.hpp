// The arrays of tensor files, of which NumPy's may hold text or Python objects.
#pragma once

#include <map>
#include <string>

#include "data/classes.hpp"
#include "formats/npy.hpp"
#include "gradcut/data.hpp"

namespace gradcut::data {

/// An array that holds no numbers. Nothing is decoded until it is needed, so what is never used is
/// never an error, and objects are never unpickled.
class OtherArray {
 public:
  explicit OtherArray(std::string_view npy_bytes);

  const Sizes& sizes() const { return header_.sizes; }
  /// Whether its dtype is `U` or `S`.
  bool is_text() const;
  /// What it holds, for a message.
  std::string contents() const;

  // The rest is for text. `encoding` is that of the dtype `S`, and `name` is for errors.

  /// Whether some text stands twice, as labels do and the names of files do not.
  bool has_repeats() const;
  Names texts(const std::string& name, const std::string& encoding) const;
  /// Returns the classes' numbers as i64. If `classes` is empty, it gets those that are found.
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

/// As `map_tensors`, with the arrays that it leaves out.
Arrays map_file(const std::string& path);

}  // namespace gradcut::data

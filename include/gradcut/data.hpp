// The rows that a model is trained on.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gradcut/tensor.hpp"

#pragma GCC visibility push(default)
namespace gradcut {

/// Tensors by name, whose first dim goes along the rows.
using Batch = std::map<std::string, Tensor>;

/// Derive from it for a source of your own.
class Dataset {
 public:
  Dataset() = default;
  Dataset(const Dataset&) = delete;
  Dataset& operator=(const Dataset&) = delete;
  virtual ~Dataset() = default;

  /// The number of rows.
  virtual std::int64_t size() const = 0;
  /// These rows, in this order. With prefetching it runs on another thread, one call at a time. For
  /// resuming to give the same bits, it must depend on its arguments alone.
  virtual Batch read(std::span<const std::int64_t> rows, std::int64_t epoch) const = 0;
};

/// How a Dataset is passed around.
using Data = std::shared_ptr<const Dataset>;

/// It shares the tensors, which must have as many rows each.
Data dataset(Batch tensors);

/// What `split_data` returns.
struct DataSplit {
  Data training;
  Data validation;
};
/// Sets a share of the rows apart, which the seed chooses.
DataSplit split_data(const Data& data, double validation_share, std::uint64_t seed = 0);

/// Reads `.npz`, `.safetensors`, `.npy` or IDX. The last two hold one tensor, whose name is empty.
/// What lies in the file as it would in memory is mapped, and so may be larger than memory: that is
/// safetensors, row-major little-endian `.npy`, and IDX of bytes that is not gzipped. If the file
/// changes, a `dataset` of them gives an error. Writing to them does not change it. The arrays of
/// an `.npz` that hold no numbers, such as texts, are left out; `load_data` reads texts.
Batch map_tensors(const std::string& path);

/// The texts of a column's classes. A cell becomes the position of its text.
using Classes = std::vector<std::string>;

/// What is left out is found from the file. If that could go either way, the error says so.
struct CsvOptions {
  /// A space stands for any run of spaces.
  std::optional<char> delimiter = {};
  /// If it is given, the other of point and comma may separate thousands.
  std::optional<char> decimal = {};
  /// Without one, the columns are named 1, 2 and so on.
  std::optional<bool> header = {};
  /// By default all. They are found whatever their letter case, and the others may hold anything.
  std::vector<std::string> columns = {};
  /// By column, as an earlier file had them. Any other text there is an error.
  std::map<std::string, Classes> classes = {};
  /// As iconv names it, such as `cp1252`. By default the byte-order mark decides, or else it is
  /// UTF-8.
  std::string encoding = {};
};

/// The columns of a CSV file.
struct Table {
  /// In the file's order.
  std::vector<std::string> names;
  /// Numbers are f64. Texts are i64, and so is a column of TRUE and FALSE, as 1 and 0.
  Batch columns;
  /// Of the columns of text. They are sorted, unless they were given.
  std::map<std::string, Classes> classes;
};

/// The file may be gzipped. A cell that is missing or is no number is an error that gives its row
/// and column.
Table load_csv(const std::string& path, const CsvOptions& options = {});

}  // namespace gradcut
#pragma GCC visibility pop

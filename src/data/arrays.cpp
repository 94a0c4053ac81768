#include "data/arrays.hpp"

#include <charconv>
#include <unordered_set>
#include <utility>

#include "data/text.hpp"
#include "formats/files/files.hpp"
#include "formats/mapping.hpp"

namespace gradcut {
namespace data {
namespace {

void add_array(Arrays& arrays, const std::string& name, std::string_view bytes,
               const std::shared_ptr<const char>& file) {
  if (formats::parse_npy_header(bytes).holds_numbers()) {
    arrays.tensors[name] = formats::parse_npy(bytes, file);
  } else {
    arrays.others.emplace(name, bytes);
  }
}

}  // namespace

OtherArray::OtherArray(std::string_view npy_bytes)
    : bytes_(std::make_shared<const std::string>(npy_bytes)),
      header_(formats::parse_npy_header(*bytes_)) {
  const std::string_view code = header_.code();
  if (!code.starts_with('U') && !code.starts_with('S')) return;
  std::uint32_t length = 0;
  std::from_chars(std::to_address(code.begin()) + 1, std::to_address(code.end()), length);
  width_ = std::size_t{length} * (code[0] == 'U' ? 4 : 1);
  const std::size_t bytes = header_.elements.size();
  if (width_ > 0 && (bytes % width_ != 0 || std::cmp_not_equal(bytes / width_, sizes().count()))) {
    fail("the file is truncated or too long: it has {} bytes for {} texts of {} bytes", bytes,
         to_string(sizes()), width_);
  }
}

bool OtherArray::is_text() const { return width_ > 0; }

std::string OtherArray::contents() const {
  if (is_text()) return "text";
  if (header_.descr == "[") return "records: save each field as an array of its own";
  if (header_.code().starts_with('O'))
    return "pickled Python objects, which are never loaded: save it with astype(str) or "
           "astype(float)";
  return "the dtype " + printable(header_.descr) + ", which is neither numbers nor text";
}

std::size_t OtherArray::count() const { return header_.elements.size() / width_; }

std::string_view OtherArray::element(std::size_t index) const {
  return header_.elements.substr(index * width_, width_);
}

bool OtherArray::has_repeats() const {
  std::unordered_set<std::string_view> seen;
  for (std::size_t i = 0; i < count(); ++i) {
    if (!seen.insert(element(i)).second) return true;
  }
  return false;
}

std::string OtherArray::text(std::size_t index, const std::string& name,
                             const std::string& encoding) const {
  const bool is_bytes = header_.code()[0] == 'S';
  const std::string wide = header_.descr[0] == '>' ? "UTF-32BE" : "UTF-32LE";
  const Converted converted =
      convert(element(index), !is_bytes ? wide : (encoding.empty() ? "UTF-8" : encoding));
  if (!converted.is_whole) {
    fail("{}[{}] has bytes that are not {}{}", printable(name), index, escaped(converted.from),
         is_bytes ? ": name their encoding with --encoding, such as cp1252" : "");
  }
  // NumPy pads a text with zeros.
  return std::string(trimmed(converted.text.substr(0, converted.text.find_last_not_of('\0') + 1)));
}

Names OtherArray::texts(const std::string& name, const std::string& encoding) const {
  Names all;
  for (std::size_t i = 0; i < count(); ++i) all.push_back(text(i, name, encoding));
  return all;
}

Tensor OtherArray::labels(const std::string& name, const std::string& encoding,
                          Classes& classes) const {
  LabelEncoder encoder(classes);
  std::unordered_map<std::string_view, std::int64_t> seen;
  std::vector<std::int64_t> numbers(count());
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    const auto [entry, is_new] = seen.try_emplace(element(i));
    if (is_new) {
      entry->second = encoder.encode(text(i, name, encoding),
                                     [&] { return fmt::format("{}[{}]", printable(name), i); });
    }
    numbers[i] = entry->second;
  }
  classes = encoder.finish(numbers);
  return header_.arranged(tensor(numbers));
}

Arrays map_file(const std::string& path) {
  const std::string extension = formats::extension_of(path);
  return formats::reading(path, [&] {
    Arrays arrays;
    if (extension == ".npz") {
      formats::for_each_npz_array(path, [&](const std::string& name, std::string_view bytes) {
        add_array(arrays, name, bytes, nullptr);
      });
    } else if (extension == ".npy") {
      formats::InputFile file(path);
      const std::shared_ptr<const char> mapping = file.map();
      add_array(arrays, "", {mapping.get(), file.size()}, mapping);
    } else if (extension == ".safetensors") {
      arrays.tensors = formats::read_safetensors(path, true);
    } else {
      // The names of IDX files follow no rule.
      arrays.tensors[""] = formats::read_idx(path, true);
    }
    return arrays;
  });
}

}  // namespace data

Batch map_tensors(const std::string& path) {
  data::Arrays arrays = data::map_file(path);
  if (arrays.tensors.empty() && !arrays.others.empty())
    fail("cannot read {}: it holds no numbers, but {}", path,
         arrays.others.begin()->second.contents());
  return std::move(arrays.tensors);
}

}  // namespace gradcut

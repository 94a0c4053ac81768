#include "formats/npy.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <set>

#include "base/dtypes.hpp"
#include "base/fail.hpp"
#include "base/storage.hpp"
#include "formats/files/files.hpp"
#include "formats/zip.hpp"

namespace gradcut::formats {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

/// NumPy's code for a dtype, such as `f4`. It is empty for a dtype that NumPy lacks.
std::string code_of(DType dtype) {
  if (dtype == bf16 || is_byte_float(dtype) || is_sub_byte_integer(dtype)) return "";
  return to_string(dtype).substr(0, 1) + std::to_string(element_bytes(dtype));
}

/// What follows a key of the header, up to the header's end.
std::string_view value_of(std::string_view header, const std::string& key) {
  const std::size_t at = std::min(header.find('\'' + key + '\''), header.find('"' + key + '"'));
  const std::size_t start =
      at == std::string_view::npos ? at : header.find_first_not_of(" :", at + key.size() + 2);
  if (start == std::string_view::npos) fail("its header has no {}", key);
  return header.substr(start);
}

Sizes sizes_in(std::string_view text) {
  const std::size_t end = text.find(')');
  if (text[0] != '(' || end == std::string_view::npos) fail("its shape is not a tuple");
  Sizes sizes;
  // Python 2 wrote an L after a long.
  for (std::size_t at = 1; (at = text.find_first_not_of(" ,L", at)) < end;) {
    std::int64_t size = 0;
    const auto [next, error] = std::from_chars(&text[at], &text[end], size);
    if (error != std::errc()) fail("cannot read its shape {}", printable(text.substr(0, end + 1)));
    sizes.push_back(size);
    at = next - text.data();
  }
  return sizes;
}

}  // namespace

std::string_view NpyArray::code() const {
  return descr.substr(std::min(descr.find_first_not_of("<>|="), descr.size()));
}

bool NpyArray::holds_numbers() const {
  return !code().empty() && std::ranges::find(all_dtypes, code(), code_of) != all_dtypes.end();
}

Tensor NpyArray::arranged(const Tensor& flat) const {
  if (!is_fortran) return flat.reshape(sizes);
  Sizes reversed = sizes;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis)
    reversed[axis] = sizes[sizes.size() - 1 - axis];
  Tensor tensor = flat.reshape(reversed);
  for (std::int64_t axis = 0; axis < std::ssize(sizes) / 2; ++axis)
    tensor = tensor.transpose(axis, -1 - axis);
  return tensor.contiguous();
}

NpyArray parse_npy_header(std::string_view bytes) {
  if (!bytes.starts_with(magic))
    fail("it is not an .npy file: it does not start with NumPy's signature");
  constexpr std::size_t length_at = magic.size() + 2;
  if (bytes.size() < length_at + 4) fail("the file is truncated: it ends within its header");
  const int version = static_cast<unsigned char>(bytes[magic.size()]);
  if (version < 1 || version > 3)
    fail("it has version {} of the .npy format, but 1 to 3 are known", version);
  std::uint32_t length = 0;
  const std::size_t length_bytes = version == 1 ? 2 : 4;
  std::memcpy(&length, &bytes[length_at], length_bytes);
  bytes.remove_prefix(length_at + length_bytes);
  if (length > bytes.size()) fail("the file is truncated: it ends within its header");
  const std::string_view header = bytes.substr(0, length);
  bytes.remove_prefix(length);

  const std::string_view descr = value_of(header, "descr");
  if (descr[0] == '[') return {"[", false, {}, bytes};
  const std::string_view order = value_of(header, "fortran_order");
  if (!order.starts_with("True") && !order.starts_with("False"))
    fail("its fortran_order is neither True nor False");
  return {descr.substr(1, descr.find(descr[0], 1) - 1), order[0] == 'T',
          sizes_in(value_of(header, "shape")), bytes};
}

void for_each_npz_array(const std::string& path,
                        const std::function<void(const std::string&, std::string_view)>& visit) {
  constexpr std::string_view suffix = ".npy";
  InputFile file(path);
  std::set<std::string> names;
  const auto visit_entry = [&](std::string name, std::string_view bytes) {
    if (name.ends_with(suffix)) name.resize(name.size() - suffix.size());
    try {
      if (!names.insert(name).second) fail("it stands twice");
      visit(name, bytes);
    } catch (const Error& error) {
      fail("the array {}: {}", printable(name), error.what());
    }
  };
  for_each_zip_entry({file.map().get(), file.size()}, visit_entry);
}

Tensor parse_npy(std::string_view bytes, const std::shared_ptr<const char>& file) {
  const NpyArray array = parse_npy_header(bytes);
  if (array.descr == "[") fail("it holds records: save each field as an array of its own");
  if (!array.holds_numbers())
    fail("its dtype is {}, but only booleans, integers and floats of up to 64 bits are read",
         printable(array.descr));
  const DType dtype = *std::ranges::find(all_dtypes, array.code(), code_of);
  const std::string_view elements = array.elements;
  if (const std::size_t needed = packed_byte_count(dtype, array.sizes); needed != elements.size()) {
    fail("the file is {}: {}{} takes {} bytes, but it has {}",
         needed > elements.size() ? "truncated" : "too long", to_string(dtype),
         to_string(array.sizes), needed, elements.size());
  }

  const bool is_big_endian = array.descr[0] == '>';
  if (!array.is_fortran && !is_big_endian) {
    if (Tensor mapped = mapped_tensor(file, std::to_address(elements.begin()), dtype, array.sizes);
        mapped.defined())
      return mapped;
  }
  const Tensor flat = from_bytes(elements, dtype, {array.sizes.count()});
  auto* const first = static_cast<std::byte*>(data_of(flat));
  const std::size_t width = element_bytes(dtype);
  for (std::size_t at = 0; is_big_endian && at < elements.size(); at += width)
    std::reverse(first + at, first + at + width);
  return array.arranged(flat);
}

std::string to_npy(const Tensor& tensor) {
  const std::string code = code_of(tensor.dtype());
  if (code.empty())
    fail("NumPy has no {}: convert it, or use safetensors or .pb", to_string(tensor.dtype()));
  std::string header = fmt::format(
      "{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}", code[1] == '1' ? '|' : '<',
      code, join(tensor.sizes(), ", ", [](std::int64_t size) { return std::to_string(size); }),
      tensor.rank() == 1 ? "," : "");
  constexpr std::size_t lead = magic.size() + 4;
  header.append(63 - (lead + header.size()) % 64, ' ') += '\n';
  return std::string(magic) +
         std::string{'\1', '\0', static_cast<char>(header.size()),
                     static_cast<char>(header.size() >> 8)} +
         header + to_bytes(tensor);
}

}  // namespace gradcut::formats

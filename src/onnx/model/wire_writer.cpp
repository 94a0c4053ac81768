// Encodes ONNX messages as protobuf bytes.

#include <protozero/pbf_writer.hpp>

#include "base/fail.hpp"
#include "formats/files/files.hpp"
#include "onnx/model/wire.hpp"
#include "onnx/model/wire_fields.hpp"

namespace gradcut::onnx {
namespace {

using wire::Form;

template <class Message>
std::string encode(const Message& message);
std::string encode(const TypeInfo& type);

class Writer {
 public:
  explicit Writer(std::string& bytes) : pbf_(bytes) {}

  /// A field that is not repeated is omitted if it is zero or empty.
  template <class T>
  void operator()(std::uint32_t number, const T& field) {
    if constexpr (std::is_scalar_v<T> || std::is_same_v<T, std::string>) {
      if (field == T{}) return;
    }
    write(number, field);
  }

  template <class T>
  void operator()(std::uint32_t number, const std::optional<T>& field) {
    if (field) write(number, *field);
  }

  template <class T>
  void operator()(std::uint32_t number, const std::vector<T>& list, Form form = Form::plain) {
    if (form == Form::plain) {
      for (const T& item : list) write(number, item);
    } else if (form == Form::packed) {
      if constexpr (std::is_same_v<T, float>)
        pbf_.add_packed_float(number, list.begin(), list.end());
      if constexpr (std::is_same_v<T, double>)
        pbf_.add_packed_double(number, list.begin(), list.end());
      if constexpr (std::is_integral_v<T>) pbf_.add_packed_int64(number, list.begin(), list.end());
    }
  }

 private:
  void write_bytes(std::uint32_t number, std::string_view bytes) {
    if (bytes.size() > INT32_MAX)
      fail("it would pass protobuf's limit of 2 GB: store its tensors as external data");
    pbf_.add_bytes(number, bytes.data(), bytes.size());
  }
  void write(std::uint32_t number, const std::string& text) { write_bytes(number, text); }
  void write(std::uint32_t number, const Bytes& bytes) {
    std::string buffer;
    write_bytes(number, formats::stable_bytes(bytes.view, buffer));
  }
  void write(std::uint32_t number, float value) { pbf_.add_float(number, value); }
  void write(std::uint32_t number, double value) { pbf_.add_double(number, value); }
  template <class T>
  void write(std::uint32_t number, const T& field) {
    if constexpr (std::is_scalar_v<T>) {
      pbf_.add_int64(number, static_cast<std::int64_t>(field));
    } else {
      write_bytes(number, encode(field));
    }
  }

  protozero::pbf_writer pbf_;
};

template <class Message>
std::string encode(const Message& message) {
  std::string bytes;
  Writer writer(bytes);
  wire::fields(message, writer);
  if constexpr (std::is_same_v<Message, StoredTensor>)
    writer(wire::data_location_field, !message.external.empty());
  bytes += message.unknown;
  return bytes;
}

std::string encode(const TypeInfo& type) {
  using Kind = TypeInfo::Kind;
  wire::TypeMessage message;
  wire::TensorTypeMessage tensor{type.element, {}, {}};
  if (type.shape) tensor.shape = {*type.shape, {}};
  if (type.kind == Kind::tensor) message.tensor = tensor;
  if (type.kind == Kind::sparse_tensor) message.sparse_tensor = tensor;
  if (type.kind == Kind::sequence) message.sequence = {type.inner, {}};
  if (type.kind == Kind::optional) message.optional = {type.inner, {}};
  if (type.kind == Kind::map) message.map = {type.element, type.inner, {}};
  message.unknown = type.unknown;
  return encode(message);
}

}  // namespace

std::string serialise(const Model& model) { return encode(model); }
std::string serialise(const StoredTensor& tensor) { return encode(tensor); }

}  // namespace gradcut::onnx

#include "io/program_format.hpp"

#include <cmath>
#include <filesystem>
#include <limits>

#include "base/dims.hpp"
#include "base/fail.hpp"

namespace gradcut::io {

std::string weights_path(const std::string& program_path) {
  const std::string path = std::filesystem::path(program_path).replace_extension(".safetensors");
  if (path == program_path) fail("{} names the weights of a program, not its JSON file", path);
  return path;
}

Json shape_to_json(const Shape& shape) {
  Json dims = Json::array();
  for (const Dim& dim : shape)
    dims.push_back(dim.is_static() ? Json(dim.size()) : Json(to_string(dim)));
  return dims;
}

Shape shape_from_json(const Json& json) {
  Shape shape;
  for (const Json& dim : as_array(json, "a shape")) {
    shape.push_back(dim.is_string() ? parse_dim(as_string(dim, "a dim"))
                                    : Dim(as_integer(dim, "a dim")));
  }
  return shape;
}

Json float_to_json(double value) {
  if (std::isfinite(value)) return value;
  return fmt::format("{}", value);
}

double float_from_json(const Json& json) {
  using Limits = std::numeric_limits<double>;
  if (json.is_number()) return json.get<double>();
  for (const double size : {Limits::infinity(), Limits::quiet_NaN()}) {
    for (const double special : {size, -size}) {
      if (json == float_to_json(special)) return special;
    }
  }
  fail(R"(a float must be a number, "nan", "inf" or "-inf", not {})",
       json.dump(-1, ' ', true).substr(0, 60));
}

}  // namespace gradcut::io

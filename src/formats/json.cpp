#include "formats/json.hpp"

#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "base/limits.hpp"

namespace gradcut::formats {
namespace {

/// A SAX pass that refuses bad syntax, repeated keys and deep nesting before a tree is built.
class JsonValidator final : public nlohmann::json_sax<Json> {
 public:
  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return true; }
  bool string(string_t& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_object(std::size_t /*size*/) override { return open(); }
  bool end_object() override { return close(); }
  bool start_array(std::size_t /*size*/) override { return open(); }
  bool end_array() override { return close(); }

  bool key(string_t& name) override {
    if (!keys_.back().insert(name).second)
      fail("the key {} stands twice in one object", printable(name));
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find("] ") + 2);
    const bool ends_early = cause.find("end of input") != std::string_view::npos ||
                            cause.find("missing closing quote") != std::string_view::npos;
    fail("its JSON is {}: {}", ends_early ? "truncated" : "malformed",
         cause.substr(0, cause.find("; last read")));
  }

 private:
  bool open() {
    if (keys_.size() == limits::json_depth)
      fail("its JSON is nested more than {} deep", limits::json_depth);
    keys_.emplace_back();
    return true;
  }
  bool close() {
    keys_.pop_back();
    return true;
  }

  std::vector<std::set<std::string>> keys_;
};

[[noreturn]] void refuse(const Json& json, std::string_view what, std::string_view wanted) {
  constexpr std::size_t longest = 60;
  const std::string text = json.dump(-1, ' ', true);
  fail("{} must be {}, not {}{}", what, wanted, text.substr(0, longest),
       text.size() > longest ? "..." : "");
}

}  // namespace

Json parse_json(std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") ||
      text.substr(0, 2).find('\0') != std::string_view::npos) {
    fail("it is UTF-16 or binary, but JSON must be saved as UTF-8");
  }
  JsonValidator validator;
  Json::sax_parse(text, &validator);
  return Json::parse(text);
}

std::string dump_json(const Json& json) {
  try {
    return json.dump();
  } catch (const Json::type_error&) {
    fail("cannot write {}: a name in it is not UTF-8",
         json.dump(-1, ' ', true, Json::error_handler_t::replace).substr(0, 200));
  }
}

bool is_utf8(const std::string& text) {
  try {
    return !Json(text).dump().empty();
  } catch (const Json::type_error&) {
    return false;
  }
}

const Json* optional_field(const Json& object, std::string_view key) {
  const Json::object_t& fields = as_object(object, "an entry");
  const auto found = fields.find(std::string(key));
  return found == fields.end() ? nullptr : &found->second;
}

std::string show_json(const Json& json) {
  return json.dump(-1, ' ', true, Json::error_handler_t::replace);
}

const Json& field(const Json& object, std::string_view key) {
  if (const Json* found = optional_field(object, key)) return *found;
  fail("the field {} is missing", key);
}

void allow_fields(const Json& object, const std::vector<std::string>& known) {
  for (const auto& entry : as_object(object, "an entry")) {
    if (std::ranges::count(known, entry.first) == 0) {
      fail("unknown field {}{}", printable(entry.first), suggestion(entry.first, known));
    }
  }
}

const std::string& as_string(const Json& json, std::string_view what) {
  if (!json.is_string()) refuse(json, what, "a string");
  return json.get_ref<const std::string&>();
}

std::int64_t as_integer(const Json& json, std::string_view what) {
  if (!json.is_number_integer() || (json.is_number_unsigned() && json.get<std::int64_t>() < 0)) {
    refuse(json, what, "a 64-bit integer");
  }
  return json.get<std::int64_t>();
}

bool as_bool(const Json& json, std::string_view what) {
  if (!json.is_boolean()) refuse(json, what, "true or false");
  return json.get<bool>();
}

const Json::array_t& as_array(const Json& json, std::string_view what) {
  if (!json.is_array()) refuse(json, what, "a list");
  return json.get_ref<const Json::array_t&>();
}

const Json::object_t& as_object(const Json& json, std::string_view what) {
  if (!json.is_object()) refuse(json, what, "an object");
  return json.get_ref<const Json::object_t&>();
}

Sizes as_sizes(const Json& json, std::string_view what) {
  Sizes sizes;
  for (const Json& size : as_array(json, what)) sizes.push_back(as_integer(size, what));
  return sizes;
}

}  // namespace gradcut::formats

// Parsing JSON, and reading its fields with errors that say what was expected where.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "gradcut/sizes.hpp"

namespace gradcut::formats {

using Json = nlohmann::json;

/// Refuses repeated keys and very deep nesting.
Json parse_json(std::string_view text);
/// Serialises on one line. It throws if a string is not UTF-8.
std::string dump_json(const Json& json);
bool is_utf8(const std::string& text);
/// Serialises on one line of ASCII, for display. Bytes that are not UTF-8 become U+FFFD.
std::string show_json(const Json& json);

const Json& field(const Json& object, std::string_view key);
/// Returns null if the object has no such field.
const Json* optional_field(const Json& object, std::string_view key);
/// Refuses a field that is not known, since it would otherwise be ignored without a word.
void allow_fields(const Json& object, const std::vector<std::string>& known);

/// Each of these throws if the value has another type. `what` names the value in the error.
const std::string& as_string(const Json& json, std::string_view what);
std::int64_t as_integer(const Json& json, std::string_view what);
bool as_bool(const Json& json, std::string_view what);
const Json::array_t& as_array(const Json& json, std::string_view what);
const Json::object_t& as_object(const Json& json, std::string_view what);
Sizes as_sizes(const Json& json, std::string_view what);

}  // namespace gradcut::formats

#include "gradcut/nn/program_module.hpp"

#include <algorithm>
#include <set>

#include "gradcut/error.hpp"
#include "gradcut/passes.hpp"
#include "nn/access.hpp"

namespace gradcut::nn {

ProgramModule::ProgramModule(Program program) : program_(std::move(program)) {
  std::map<std::string, Module*> holders{{"", this}};
  std::set<std::pair<std::string, std::string>> taken;
  // A part of a dotted name that is not a valid, free member name is changed until it is one.
  const auto free_name = [&](const std::string& path, std::string part) {
    std::ranges::replace(part, '@', '_');
    while (part.empty() || !taken.emplace(path, part).second) part += '_';
    return part;
  };
  for (const bool is_buffer : {false, true}) {
    for (const Value& value : is_buffer ? program_.buffers() : program_.parameters()) {
      const std::string name = value.name();
      if (!program_.state(name).defined())
        throw Error("the parameter " + name + " has no tensor yet: give it one with set_state");
      std::string path;
      std::size_t start = 0;
      for (std::size_t dot = 0; (dot = name.find('.', start)) != std::string::npos;
           start = dot + 1) {
        const std::string deeper = name.substr(0, dot + 1);
        if (!holders.contains(deeper)) {
          const auto child = std::make_shared<Module>();
          detail::ModuleAccess::adopt(*holders[path],
                                      free_name(path, name.substr(start, dot - start)), child);
          holders[deeper] = child.get();
        }
        path = deeper;
      }
      state_[name] =
          &detail::ModuleAccess::add_slot(*holders[path], free_name(path, name.substr(start)),
                                          {.tensor = program_.state(name),
                                           .is_buffer = is_buffer,
                                           .is_frozen = program_.is_frozen(name),
                                           .is_borrowed = true});
    }
  }
}

Values ProgramModule::forward_many(const Values& inputs) {
  std::map<std::string, Value> state;
  for (const auto& [name, parameter] : state_) state[name] = *parameter;
  return inline_program(program_, inputs, state, is_training());
}

}  // namespace gradcut::nn

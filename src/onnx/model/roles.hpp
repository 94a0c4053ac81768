// What our files say in their metadata. ONNX cannot say which initialisers are trained or which
// modules they belong to, so the exporter adds that to the program's own metadata.
#pragma once

#include "gradcut/onnx.hpp"

namespace gradcut::onnx {

/// Trained, frozen or buffer, by name.
using StatedRoles = std::map<std::string, Initialiser::Role>;
/// The module paths of weights, by name.
using StatedPaths = std::map<std::string, std::vector<std::string>>;

/// The metadata of an exported file.
Properties to_metadata(const Program& program, const StatedRoles& roles);
StatedRoles stated_roles(const Properties& metadata);
StatedPaths stated_paths(const Properties& metadata);

/// Gives the program all but the roles and the paths, which the importer sets weight by weight.
void import_metadata(const Properties& metadata, Program& program);
/// Writes the same keys back. What training learnt about its data is removed if the program has no
/// such key, since it would describe another run.
void store_metadata(const Program& program, Properties& metadata);

}  // namespace gradcut::onnx

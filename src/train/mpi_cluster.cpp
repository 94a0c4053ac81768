// Loading the MPI module, which the library does not link.
#include <cstdlib>
#include <filesystem>

#include "base/os/process.hpp"
#include "gradcut/cluster.hpp"
#include "train/common.hpp"

namespace gradcut {
namespace {
/// Its address tells which file the library was loaded from.
const char anchor = 0;
}  // namespace

std::shared_ptr<Cluster> mpi_cluster() {
  bool has_company = false;
  // Open MPI's, MPICH's and Slurm's.
  for (const char* variable : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const char* const ranks = std::getenv(variable);
    has_company |= ranks != nullptr && std::string_view(ranks) != "1";
  }
  if (!has_company) return nullptr;

  const std::filesystem::path name = "libgradcut_mpi.so";
  std::error_code ignored;
  void* module = nullptr;
  for (const std::filesystem::path& folder :
       {os::executable_path().parent_path(),
        std::filesystem::path(os::library_path_of(&anchor)).parent_path(),
        std::filesystem::path()}) {
    // Global, since MPI's own plug-ins look for its symbols. It is never unloaded.
    if (module == nullptr && (folder.empty() || exists(folder / name, ignored)))
      module = os::load_library(folder / name, os::Symbols::global);
  }
  void* const entry =
      module == nullptr ? nullptr : os::find_symbol(module, "gradcut_mpi_cluster_1");
  if (entry == nullptr)
    training::refuse(
        "this process is one of several, but gradcut's MPI module cannot be loaded: {}",
        os::take_loader_error());
  try {
    return std::shared_ptr<Cluster>(reinterpret_cast<Cluster* (*)()>(entry)());
  } catch (const std::exception& error) {
    throw Error(error.what());
  }
}

}  // namespace gradcut

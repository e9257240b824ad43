#include "base/gpu/library.h"

#include <dlfcn.h>

namespace lockstep::detail::gpu {

Library::Library(const std::string& file) : handle_(dlopen(file.c_str(), RTLD_NOW)) {
  if (handle_ != nullptr) return;
  const std::string complaint = dlerror();
  for (const char* folder : {LOCKSTEP_CUDA_LIBRARY_DIR "/", LOCKSTEP_NCCL_LIBRARY_DIR "/"}) {
    if (handle_ == nullptr) handle_ = dlopen((folder + file).c_str(), RTLD_NOW);
  }
  if (handle_ == nullptr) problem_ = complaint;
}

void* Library::find(const char* symbol) {
  if (handle_ == nullptr) return nullptr;
  void* const found = dlsym(handle_, symbol);
  if (found == nullptr && !problem_) problem_ = dlerror();
  return found;
}

}  // namespace lockstep::detail::gpu

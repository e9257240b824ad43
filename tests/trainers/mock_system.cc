// Stand-ins for hosts that the tests do not have, loaded with LD_PRELOAD.
//
// MOCK_MEMORY_MIB is how much memory the host has. With MOCK_OBJECT_STORE, files behave as in a
// mounted bucket: an open one cannot be renamed, and a folder cannot be synced.
#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>

namespace {

template <class Function>
Function* real(Function* /*mock*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

bool is_open(const char* path) {
  struct stat file{};
  struct stat held{};
  for (int fd = 0; stat(path, &file) == 0 && fd < 256; ++fd) {
    if (fstat(fd, &held) == 0 && held.st_dev == file.st_dev && held.st_ino == file.st_ino)
      return true;
  }
  return false;
}

int unsupported() {
  errno = EOPNOTSUPP;
  return -1;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved.
extern "C" long sysconf(int name) noexcept {
  const auto ask = real(sysconf, "sysconf");
  const char* mib = std::getenv("MOCK_MEMORY_MIB");
  if (name != _SC_PHYS_PAGES || mib == nullptr) return ask(name);
  return (std::strtol(mib, nullptr, 10) << 20) / ask(_SC_PAGESIZE);
}

extern "C" int rename(const char* from, const char* to) noexcept {
  if (std::getenv("MOCK_OBJECT_STORE") != nullptr && is_open(from)) return unsupported();
  return real(rename, "rename")(from, to);
}

extern "C" int fsync(int fd) {
  struct stat file{};
  if (std::getenv("MOCK_OBJECT_STORE") != nullptr && fstat(fd, &file) == 0 && S_ISDIR(file.st_mode))
    return unsupported();
  return real(fsync, "fsync")(fd);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

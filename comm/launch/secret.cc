// The secret that a process must know to join a job.
#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>

#include "base/errors.h"
#include "base/os/console.h"
#include "comm/launch/join.h"

namespace lockstep::detail {
namespace {

std::string home_folder() {
  if (const auto home = variable("HOME")) return *home;
  if (const passwd* user = getpwuid(geteuid())) return user->pw_dir;
  throw_error(ErrorKind::startup,
              "there is no home folder to keep the job's secret in. Set HOME, or give all ranks "
              "the same LOCKSTEP_TOKEN.");
}

/// Many ranks may do this at once, on many hosts. Each writes a whole file under a name of its own,
/// and the first to link it wins. Unlike a rename, a link never replaces a file, even over NFS.
void make_secret_file(const std::string& path) {
  std::string draft = path + ".XXXXXX";
  const Descriptor file(check_system(mkostemp(draft.data(), O_CLOEXEC)));  // For this user only.
  const bool exists = write_fully(file.get(), random_token() + "\n") && fsync(file.get()) == 0 &&
                      (link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST);
  const int error = errno;
  unlink(draft.c_str());
  if (!exists) throw_system_error(error);
}

std::string read_secret_file(const std::string& path) {
  const Descriptor file(check_system(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)));
  struct stat status{};
  check_system(fstat(file.get(), &status));
  if (!S_ISREG(status.st_mode)) throw std::runtime_error("it is not a plain file");
  if (status.st_uid != geteuid()) throw std::runtime_error("it belongs to another user");
  if ((status.st_mode & (S_IRWXG | S_IRWXO)) != 0)
    throw std::runtime_error("it is open to other users, and must have the mode 600");
  std::string text(status.st_size, '\0');
  text.resize(check_system(read(file.get(), text.data(), text.size())));
  // A copy that was pasted into an editor may have another line ending, or none.
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  if (text.empty()) throw std::runtime_error("it is empty");
  return text;
}

}  // namespace

Secret find_secret(const Placement& placement) {
  if (!placement.token.empty()) {
    return {placement.token,
            "This rank's secret is its LOCKSTEP_TOKEN. Give all ranks the same one."};
  }
  if (placement.world_size == 1) return {random_token(), ""};  // Nobody else needs it.
  const std::string home = home_folder();
  const std::string path = home + "/.lockstep-secret";
  const auto exists = [&] { return access(path.c_str(), F_OK) == 0; };
  try {
    if (!exists()) make_secret_file(path);
    return {read_secret_file(path),
            fmt::format("This rank's secret is in {}. Copy that file from rank 0's host with scp "
                        "-p, or give all ranks the same LOCKSTEP_TOKEN.",
                        path)};
  } catch (const std::runtime_error& error) {
    const bool may_delete = exists() && access(home.c_str(), W_OK) == 0;
    throw_error(ErrorKind::startup,
                "rank {} on {} cannot keep the job's secret in {}: {}. {}, or give all ranks the "
                "same LOCKSTEP_TOKEN.",
                placement.rank, host_name(), path, error.what(),
                may_delete ? "Delete it to get a new one" : "Set HOME to a folder of your own");
  }
}

}  // namespace lockstep::detail

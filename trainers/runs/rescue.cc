#include "trainers/runs/rescue.h"

#include <fcntl.h>

#include <bit>
#include <cerrno>
#include <chrono>
#include <thread>

#include "trainers/runs/run_folder.h"

namespace lockstep::detail {
namespace {

/// Locks that byte of the file. Where locks do not work, everyone gets the turn.
bool take_turn(const Descriptor& turns, off_t turn) {
  struct flock byte{};
  byte.l_type = F_WRLCK;
  byte.l_start = turn;
  byte.l_len = 1;
  return fcntl(turns.get(), F_OFD_SETLK, &byte) == 0 || (errno != EAGAIN && errno != EACCES);
}

}  // namespace

// Taking turns only spares the disk, since several ranks may safely write one checkpoint at once.
// The writer may freeze too, so one more rank gets a turn after 4 seconds, after 8, after 16...
bool rescue(Trainer& trainer, const Recipe& recipe, const std::filesystem::path& folder) {
  const std::int64_t steps = trainer.progress().steps;
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  const Descriptor turns(open((folder / rescue_lock).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  for (const auto start = std::chrono::steady_clock::now();;) {
    const auto waited = (std::chrono::steady_clock::now() - start) / std::chrono::seconds(4);
    const bool has_turn = take_turn(turns, std::bit_width(static_cast<unsigned>(waited)));
    if (resumable_after(steps - 1, folder)) return false;
    if (has_turn) return save_checkpoint_alone(trainer, recipe, checkpoint_path(folder, steps));
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace lockstep::detail

// The runtime of a build without CUDA: there is no GPU, and every attempt to use one says so.
#include "base/errors.h"
#include "base/gpu/runtime.h"

namespace lockstep {
namespace {

constexpr const char* reason =
    "this build has no CUDA; build again with the CUDA Toolkit and LOCKSTEP_USE_CUDA=ON";

[[noreturn]] void refuse() { detail::bad_input("cannot use a GPU: {}", reason); }

}  // namespace

int gpu_count() { return 0; }
int use_gpu() { refuse(); }
std::size_t gpu_free_bytes() { refuse(); }

namespace detail::gpu {

std::optional<std::string> why_absent() { return reason; }
bool has_driver() { return false; }
void set_local_rank(int /*local_rank*/, int /*local_size*/) {}
void keep_local_rank() {}
int sharers() { refuse(); }
int multiprocessors() { refuse(); }
std::string bus_id() { refuse(); }

void* allocate(std::size_t /*bytes*/, Stream /*stream*/) { refuse(); }
void release(void* /*memory*/, Stream /*stream*/) noexcept {}
bool holds(const void* /*memory*/) { refuse(); }
void* allocate_pinned(std::size_t /*bytes*/) { refuse(); }

void* handle_of(Stream /*stream*/) { refuse(); }
void check_launch(int /*status*/) { refuse(); }
void refuse_launch() { refuse(); }
void queue_copy(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/, Stream /*stream*/) {
  refuse();
}
bool is_idle(Stream /*stream*/) { refuse(); }

void push_range(const char* /*name*/) {}
void pop_range() {}

Event::Event() { refuse(); }
Event::~Event() = default;
void Event::record(Stream /*stream*/) { refuse(); }
void Event::hold_up(Stream /*stream*/) const { refuse(); }
bool Event::is_reached() const { refuse(); }

}  // namespace detail::gpu
}  // namespace lockstep

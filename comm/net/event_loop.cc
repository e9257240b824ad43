#include "comm/net/event_loop.h"

#include <fcntl.h>

#include <algorithm>
#include <deque>
#include <system_error>
#include <thread>

#include <asio/executor_work_guard.hpp>
#include <asio/generic/stream_protocol.hpp>
#include <asio/io_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/post.hpp>
#include <asio/read.hpp>
#include <asio/signal_set.hpp>
#include <asio/steady_timer.hpp>
#include <asio/write.hpp>

#include "base/os/signals.h"
#include "base/wire.h"

namespace lockstep::detail {
namespace {

using Clock = std::chrono::steady_clock;
using Socket = asio::generic::stream_protocol::socket;

class FramedSocket : public Connection, public std::enable_shared_from_this<FramedSocket> {
 public:
  FramedSocket(Socket socket, std::size_t frame_limit, Handlers handlers)
      : socket_(std::move(socket)), frame_limit_(frame_limit), handlers_(std::move(handlers)) {}

  void send(const std::string& frame) override {
    unsent_.push_back(wire::encode(frame));
    if (unsent_.size() == 1) write_next();
  }

  void set_frame_limit(std::size_t bytes) override { frame_limit_ = bytes; }

  bool has_unsent() const override { return !unsent_.empty(); }

  void close() override {
    std::error_code ignored;
    std::ignore = socket_.close(ignored);
  }

  void read_next() {
    read(asio::buffer(&length_, sizeof(length_)), [this] {
      if (length_ > frame_limit_) return give_up();
      frame_.resize(length_);
      read(asio::buffer(frame_), [this] {
        handlers_.on_frame(frame_);
        read_next();
      });
    });
  }

 private:
  void read(asio::mutable_buffer buffer, std::function<void()> then) {
    asio::async_read(
        socket_, buffer,
        [self = shared_from_this(), then = std::move(then)](std::error_code error, std::size_t) {
          if (!self->socket_.is_open()) return;
          error ? self->give_up() : then();
        });
  }

  // A failed write is left for the reading side to notice, after the peer's last frames.
  void write_next() {
    asio::async_write(socket_, asio::buffer(unsent_.front()),
                      [self = shared_from_this()](std::error_code, std::size_t) {
                        self->unsent_.pop_front();
                        if (!self->unsent_.empty()) self->write_next();
                      });
  }

  void give_up() {
    close();
    handlers_.on_closed();
  }

  Socket socket_;
  std::size_t frame_limit_;
  Handlers handlers_;
  std::uint32_t length_ = 0;
  std::string frame_;
  std::deque<std::string> unsent_;
};

void repeat(const std::shared_ptr<asio::steady_timer>& timer, Seconds interval,
            const std::function<void(Seconds)>& callback) {
  timer->expires_after(std::chrono::duration_cast<Clock::duration>(interval));
  timer->async_wait([=, start = Clock::now()](std::error_code error) {
    if (error) return;
    callback(std::min<Seconds>(Clock::now() - start, interval + Seconds(0.5)));
    repeat(timer, interval, callback);
  });
}

void repeat(const std::shared_ptr<asio::signal_set>& signals,
            const std::function<void(int)>& callback) {
  signals->async_wait([=](std::error_code error, int signal) {
    if (error) return;
    callback(signal);
    repeat(signals, callback);
  });
}

void repeat(const std::shared_ptr<asio::posix::stream_descriptor>& source,
            const std::function<bool()>& callback) {
  source->async_wait(asio::posix::stream_descriptor::wait_read, [=](std::error_code error) {
    if (!error && callback()) repeat(source, callback);
  });
}

}  // namespace

struct EventLoop::State {
  asio::io_context io{1};
  std::thread thread;
};

EventLoop::EventLoop() : state_(std::make_unique<State>()) {}

EventLoop::~EventLoop() {
  stop();
  join();
}

void EventLoop::run() {
  const auto keep_running = asio::make_work_guard(state_->io);
  state_->io.run();
}

void EventLoop::run_in_background() {
  state_->thread = start_background_thread([this] { run(); });
  pthread_setname_np(state_->thread.native_handle(), thread_name);
}

void EventLoop::stop() { state_->io.stop(); }

void EventLoop::join() {
  if (state_->thread.joinable()) state_->thread.join();
}

void EventLoop::post(std::function<void()> callback) {
  asio::post(state_->io, std::move(callback));
}

void EventLoop::every(Seconds interval, const std::function<void(Seconds)>& callback) {
  repeat(std::make_shared<asio::steady_timer>(state_->io), interval, callback);
}

void EventLoop::on_signals(const std::vector<int>& signals,
                           const std::function<void(int)>& callback) {
  const auto set = std::make_shared<asio::signal_set>(state_->io);
  for (const int signal : signals) set->add(signal);
  repeat(set, callback);
}

void EventLoop::on_readable(int fd, const std::function<bool()>& callback) {
  const int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
  if (copy < 0) throw std::system_error(errno, std::generic_category(), "cannot watch a file");
  const auto source = std::make_shared<asio::posix::stream_descriptor>(state_->io, copy);
  source->non_blocking(true);
  repeat(source, callback);
}

std::shared_ptr<Connection> EventLoop::adopt(Descriptor socket, std::size_t frame_limit,
                                             Connection::Handlers handlers) {
  const asio::generic::stream_protocol any_family(AF_UNSPEC, 0);
  const auto connection = std::make_shared<FramedSocket>(
      Socket(state_->io, any_family, socket.release()), frame_limit, std::move(handlers));
  connection->read_next();
  return connection;
}

}  // namespace lockstep::detail

// The few things that Lockstep asks of Asio, behind one small header.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/base/seconds.h>

#include "base/os/descriptor.h"

namespace lockstep::detail {

/// A socket that carries frames: a u32 length and that many bytes. Use it on its loop's thread.
class Connection {
 public:
  struct Handlers {
    std::function<void(std::string_view frame)> on_frame;
    /// The peer closed, the socket failed, or a frame was over the limit.
    std::function<void()> on_closed;
  };

  virtual ~Connection() = default;
  virtual void send(const std::string& frame) = 0;
  virtual void set_frame_limit(std::size_t bytes) = 0;

  virtual bool has_unsent() const = 0;

  /// Drops what is unsent. No handler runs afterwards.
  virtual void close() = 0;
};

/// Runs callbacks one at a time. Only `post`, `stop` and `join` may be called from another thread.
class EventLoop {
 public:
  EventLoop();
  ~EventLoop();

  static constexpr const char* thread_name = "lockstep-loop";  ///< Of a background thread.

  /// Runs callbacks until `stop`, on this thread or on a new one.
  void run();
  void run_in_background();

  void stop();

  /// Waits for the background thread to see `stop`.
  void join();

  void post(std::function<void()> callback);

  /// `elapsed` leaves out long gaps, so that a job which was suspended as a whole does not wake up
  /// to find every deadline missed.
  void every(Seconds interval, const std::function<void(Seconds elapsed)>& callback);

  void on_signals(const std::vector<int>& signals, const std::function<void(int signal)>& callback);

  /// Calls back whenever `fd` can be read, until the callback returns false. `fd` is made
  /// non-blocking, and stays the caller's.
  void on_readable(int fd, const std::function<bool()>& callback);

  std::shared_ptr<Connection> adopt(Descriptor socket, std::size_t frame_limit,
                                    Connection::Handlers handlers);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep::detail

#pragma once

#include <array>
#include <iostream>
#include <streambuf>

namespace lockstep::detail {

/// While it lives, drops what a thread that has called `mute_this_thread` writes to `std::cout` and
/// `std::cerr`. Newer Gloo announces each rank's connections there, and has no switch for that.
class QuietStreams {
 public:
  QuietStreams() {
    for (Filter& filter : filters()) filter.install();
  }
  ~QuietStreams() {
    for (Filter& filter : filters()) filter.remove();
  }
  QuietStreams(const QuietStreams&) = delete;
  QuietStreams& operator=(const QuietStreams&) = delete;

  static void mute_this_thread() { muted = true; }

 private:
  class Filter : public std::streambuf {
   public:
    explicit Filter(std::ostream& stream) : stream_(&stream) {}
    void install() { real_ = stream_->rdbuf(this); }
    void remove() { stream_->rdbuf(real_); }

   private:
    bool drops() const { return muted || real_ == nullptr; }
    std::streamsize xsputn(const char* text, std::streamsize count) override {
      return drops() ? count : real_->sputn(text, count);
    }
    int overflow(int c) override {
      return drops() || c == traits_type::eof() ? 0 : real_->sputc(static_cast<char>(c));
    }
    int sync() override { return drops() ? 0 : real_->pubsync(); }

    std::ostream* stream_;
    std::streambuf* real_ = nullptr;
  };

  // Static, since another thread may be inside one when it is removed.
  static std::array<Filter, 2>& filters() {
    static std::array<Filter, 2> both{Filter(std::cout), Filter(std::cerr)};
    return both;
  }

  static inline thread_local bool muted = false;
};

}  // namespace lockstep::detail

// What every call that may wait for other ranks needs: the user's line, no GIL, and Ctrl-C.
#pragma once

#include <lockstep/base/detail/call_site.h>

#include "python/bindings/bindings.h"

namespace lockstep::python {

/// From now on, if Ctrl-C finds a thread in a Wait that then does not end, `interrupt` is called
/// on another thread. Python's own handler gets the signal as before.
void watch_for_ctrl_c(void (*interrupt)());

/// Make it with the GIL held. While it lives, other Python threads run.
class Wait {
 public:
  Wait();
  ~Wait();
  Wait(const Wait&) = delete;
  Wait& operator=(const Wait&) = delete;

 private:
  detail::CallSite site_;
  nb::gil_scoped_release released_;
};

}  // namespace lockstep::python

#pragma once

namespace lockstep::detail {

/// Throws if another library's copy of Gloo has taken the place of the one that Lockstep was
/// compiled for. libtorch exports one, whose classes have other layouts, so a call would crash.
void check_gloo_is_ours();

}  // namespace lockstep::detail

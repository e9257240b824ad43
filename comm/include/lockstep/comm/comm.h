// All of the comm layer.
#pragma once

#include <lockstep/base/buffer.h>
#include <lockstep/base/dtype.h>
#include <lockstep/base/error.h>
#include <lockstep/base/gpu.h>
#include <lockstep/base/range.h>
#include <lockstep/base/seconds.h>
#include <lockstep/base/shape.h>
#include <lockstep/base/trace.h>
#include <lockstep/comm/call_log.h>
#include <lockstep/comm/carryover.h>
#include <lockstep/comm/group.h>
#include <lockstep/comm/host_group.h>
#include <lockstep/comm/job.h>
#include <lockstep/comm/launch.h>
#include <lockstep/comm/parts.h>
#include <lockstep/comm/pending.h>
#include <lockstep/comm/run.h>
#include <lockstep/comm/stop_signal.h>
#include <lockstep/comm/store.h>
#include <lockstep/comm/tree_sum.h>
#include <lockstep/comm/version.h>

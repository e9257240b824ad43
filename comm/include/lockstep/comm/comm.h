// All of the comm layer.
#pragma once

#include <lockstep/comm/buffer.h>
#include <lockstep/comm/dtype.h>
#include <lockstep/comm/error.h>
#include <lockstep/comm/gpu.h>
#include <lockstep/comm/group.h>
#include <lockstep/comm/job.h>
#include <lockstep/comm/parts.h>
#include <lockstep/comm/pending.h>
#include <lockstep/comm/range.h>
#include <lockstep/comm/run.h>
#include <lockstep/comm/seconds.h>
#include <lockstep/comm/shape.h>
#include <lockstep/comm/stop_signal.h>
#include <lockstep/comm/store.h>
#include <lockstep/comm/trace.h>
#include <lockstep/comm/version.h>

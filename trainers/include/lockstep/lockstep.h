// All of Lockstep.
#pragma once

#include <lockstep/comm/comm.h>
#include <lockstep/nn/nn.h>
#include <lockstep/tensor/ops.h>
#include <lockstep/tensor/random.h>
#include <lockstep/tensor/readback.h>
#include <lockstep/tensor/tensor.h>
#include <lockstep/trainers/dataset.h>
#include <lockstep/trainers/gradient_sync.h>
#include <lockstep/trainers/trainer.h>
#include <lockstep/trainers/weights_file.h>

// All of Lockstep, except for the test kit and <lockstep/tensor/eigen.h>.
#pragma once

#include <lockstep/base/memory.h>
#include <lockstep/comm/comm.h>
#include <lockstep/data/read.h>
#include <lockstep/data/text.h>
#include <lockstep/nn/nn.h>
#include <lockstep/tensor/ops.h>
#include <lockstep/tensor/random.h>
#include <lockstep/tensor/readback.h>
#include <lockstep/tensor/tensor.h>
#include <lockstep/trainers/gpt_files.h>
#include <lockstep/trainers/gradient_sync.h>
#include <lockstep/trainers/model_file.h>
#include <lockstep/trainers/predict.h>
#include <lockstep/trainers/trainer.h>
#include <lockstep/trainers/training_run.h>
#include <lockstep/trainers/weights_file.h>

// All of the nn layer.
#pragma once

#include <lockstep/nn/context.h>
#include <lockstep/nn/generate.h>
#include <lockstep/nn/image_layers.h>
#include <lockstep/nn/layer.h>
#include <lockstep/nn/layers.h>
#include <lockstep/nn/loss.h>
#include <lockstep/nn/model.h>
#include <lockstep/nn/models.h>
#include <lockstep/nn/module.h>
#include <lockstep/nn/optimizer.h>
#include <lockstep/nn/parallel.h>
#include <lockstep/nn/sequence_layers.h>
#include <lockstep/nn/value.h>

// What the manual's fragments take for granted.
#pragma once

#include <iostream>

#include <lockstep/lockstep.h>
#include <lockstep/testing/gradients.h>

using namespace lockstep;

extern Group world;
extern Tensor images;
extern Tensor labels;
extern Tensor gradient;

void compute_something_else();
void compute_gradient(const std::vector<float>& weights, int micro_batch, float* out);

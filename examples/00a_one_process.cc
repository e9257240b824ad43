#include <array>
#include <cmath>
#include <cstdio>

#include "lesson.h"

constexpr const char* about = R"(
Lesson 0a: one process trains a model with one weight.
It fits the line y = w x to eight samples by gradient descent, and shows that the
gradient is a sum with one term for each sample.
)";

struct Sample {
  float x;
  float y;
};

constexpr std::array<Sample, 8> samples{
    {{1, 1}, {2, 3}, {3, 6}, {2, 4}, {1, 3}, {3, 8}, {2, 7}, {4, 13}}};
constexpr float learning_rate = 0.005F;

/// How wrong the weight w is: the sum of the squared errors.
float loss(float w) {
  float total = 0;
  for (const auto [x, y] : samples) total += ((w * x) - y) * ((w * x) - y);
  return total;
}

/// The derivative of one sample's squared error with respect to w.
float gradient_term(float w, Sample sample) { return 2 * ((w * sample.x) - sample.y) * sample.x; }

/// The derivative of a sum is the sum of the derivatives.
float gradient(float w) {
  float total = 0;
  for (const Sample sample : samples) total += gradient_term(w, sample);
  return total;
}

int main(int argc, char** argv) {
  lesson::read_flags(argc, argv, about, {}, /*common=*/{});  // It starts no ranks.
  float w = 0;

  std::printf("at w = %g, the samples' terms are", w);
  for (const Sample sample : samples) std::printf(" %g", gradient_term(w, sample));
  std::printf("\ntheir sum, the gradient, is %g\n", gradient(w));

  // A check that needs no calculus: move w a little to each side, and see how the loss changes.
  constexpr float nudge = 0.125;
  const float slope = (loss(w + nudge) - loss(w - nudge)) / (2 * nudge);
  std::printf("moving w a little shows that the loss has a slope of %g\n", slope);
  if (std::abs(slope - gradient(w)) > 0.01) {
    std::fprintf(stderr, "the gradient is not the slope of the loss\n");
    return 1;
  }

  for (int step = 1; step <= 200; ++step) {
    w -= learning_rate * gradient(w);
    if (step <= 3 || step == 200)
      std::printf("after step %3d: w = %.3f, loss %5.1f\n", step, w, loss(w));
  }
}

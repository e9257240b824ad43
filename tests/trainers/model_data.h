// Generated data for the trainer's larger models, and the digests that those reach on it.
#pragma once

#include <array>
#include <map>
#include <random>

#include <lockstep/tensor/ops.h>

#include "tests/trainers/files.h"

namespace lockstep::testing {

/// About that many bytes of short sentences.
inline std::string made_up_text(std::size_t bytes) {
  const std::array<std::array<const char*, 4>, 3> words{
      {{"The cat ", "A dog ", "Zoë ", "Nobody "},
       {"sees ", "likes ", "follows ", "paints "},
       {"the moon.\n", "a <b>.\n", "the café. ", "it. "}}};
  std::minstd_rand random;
  std::string text;
  for (std::size_t i = 0; text.size() < bytes; ++i) text += words.at(i % 3).at(random() % 4);
  return text;
}

/// Noise, in which the quarter that is brighter tells the class of image i, which is i mod 4.
inline Tensor made_up_images(std::int64_t count, std::int64_t side, std::int64_t channels) {
  std::minstd_rand random;
  Tensor images = Tensor::empty({count, side, side, channels}, DType::uint8);
  for (std::int64_t i = 0; i < images.elements(); ++i) {
    const std::int64_t pixel = i / channels;
    const std::int64_t quarter = (pixel / side % side * 2 / side * 2) + (pixel % side * 2 / side);
    images.data<std::uint8_t>()[i] = static_cast<std::uint8_t>(
        (random() % 128) + (quarter == pixel / side / side % 4 ? 128 : 0));
  }
  return images;
}

class WithModelData : public WithFiles {
 protected:
  /// Returns the folder.
  std::string write_images(const std::string& folder, const ConstView& images) const {
    const Tensor packed = clone(images);
    const std::string shape = to_string(packed.shape());
    std::string labels;
    for (std::int64_t i = 0; i < packed.shape()[0]; ++i) labels += static_cast<char>(i % 4);
    write(folder + "/x.npy", npy("|u1", shape.substr(1, shape.size() - 2),
                                 {reinterpret_cast<const char*>(packed.data<std::uint8_t>()),
                                  static_cast<std::size_t>(packed.elements())}));
    write(folder + "/y.npy", npy("|u1", std::to_string(labels.size()) + ",", labels));
    return path(folder);
  }

  /// Two steps of each model at its default size: the flags, and the digest.
  std::map<std::string, std::string> pinned_runs() const {
    return {
        {"--model cnn --batch-size 20 --steps 2 --data " +
             write_images("pinned", made_up_images(50, 28, 1)),
         "5760c3d97daeb968"},
        {"--model gpt --batch-size 3 --micro-batches 8 --steps 2 --data " +
             write("pinned.txt", made_up_text(900)),
         "942cff3ba817855e"},
        {"--model llama --batch-size 3 --micro-batches 8 --steps 2 --data " + path("pinned.txt"),
         "420fd6912ea4e37e"}};
  }
};

}  // namespace lockstep::testing

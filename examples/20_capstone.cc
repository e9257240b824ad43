#include "language_model.h"

using namespace lockstep;

constexpr const char* about = R"(
Lesson 20: one Llama in every layout.
Four ranks train the same Llama on the same text, divided among them in one way
after another. For each, the lesson shows every rank's memory, what rank 0 sends
in a step, and the digest. This lesson needs exactly 4 ranks.
)";

constexpr std::int64_t batch_size = 8;
constexpr int micro_batches = 4;

struct Row {
  std::string name;
  TrainerOptions options;
};

const std::vector<Row> rows{{"data", {.sync = "all-reduce"}},
                            {"shards", {.sync = "fully-sharded"}},
                            {"slices", {.tensor_parallel = 4}},
                            {"stages", {.pipeline_parallel = 4}},
                            {"slices+stages", {.tensor_parallel = 2, .pipeline_parallel = 2}},
                            {"shards+stages", {.sync = "fully-sharded", .pipeline_parallel = 2}}};

void print_row(const Group& group, const std::string& name, const lesson::Run& run) {
  std::vector<double> megabytes(group.size());
  group.gather(run.megabytes, megabytes, /*root=*/0);
  if (group.rank() != 0) return;
  std::printf("%-14s %s %6.1f MB  ", name.c_str(), run.digest.c_str(), run.megabytes_sent);
  for (const double one : megabytes) std::printf(" %3.0f MB", one);
  std::printf("\n");
}

/// Lets the model go on from the start of a sentence.
void print_text(const nn::Model& model, const Tokenizer& tokenizer) {
  std::string written = "the ";
  std::string unfinished;
  const std::vector<std::int32_t> prompt = tokenizer.encode(written);
  nn::generate(model, {prompt.begin(), prompt.end()},
               {.count = 60, .context = lesson::context, .temperature = 0.7F},
               [&](std::int64_t token) { written += tokenizer.decode(token, unfinished); });
  std::ranges::replace_if(written, [](unsigned char c) { return c < ' '; }, ' ');
  std::printf("it writes: %s\n", written.c_str());
}

int main(int argc, char** argv) {
  auto flags = lesson::read_flags(
      argc, argv, about,
      {{"--layout", "Run only this row of the table, as for a timeline.", "NAME"},
       {"--long", "Train for 1000 steps, and not for 10."},
       lesson::text_flag});
  std::vector<Row> chosen = rows;
  if (flags.contains("--layout"))
    std::erase_if(chosen, [&](const Row& row) { return row.name != flags["--layout"]; });
  if (chosen.empty()) lesson::refuse("the table has no row '" + flags["--layout"] + "'");

  const auto body = [&](Group& world) {
    lesson::need_ranks(world, 4);
    const TextData text = lesson::read_text(flags);
    const auto train = [&](const Group& group, TrainerOptions options) {
      options.batch_size = batch_size;
      options.micro_batches = micro_batches;
      return lesson::train(group, nn::make_llama(lesson::llama_for(text)), text,
                           flags.contains("--long") ? 1000 : 10, options);
    };
    lesson::print_once(world, "%-14s %-16s %9s    each rank holds\n", "layout", "digest", "sends");
    std::string digest;
    for (const Row& row : chosen) {
      const lesson::Run run = train(world, row.options);
      print_row(world, row.name, run);
      if (!digest.empty() && run.digest != digest) throw std::runtime_error("the digests differ");
      digest = run.digest;
    }
    lesson::check_digest(world, digest, [&](const Group& one) {
      const lesson::Run alone = train(one, {});
      print_row(one, "one process", alone);
      std::printf("the loss of its %ld weights fell from %.2f to %.2f\n", alone.model.length(),
                  alone.first_loss, alone.last_loss);
      if (flags.contains("--long") && text.tokenizer) print_text(alone.model, *text.tokenizer);
      return alone.digest;
    });
  };
  // With Gloo, the ranks share no memory, as if each had a host of its own.
  return run(argc, argv, body, {.world_size = 4, .backend = "gloo", .device = Device::cpu});
}

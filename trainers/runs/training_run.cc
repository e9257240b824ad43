#include <sys/resource.h>

#include <algorithm>

#include <lockstep/base/detail/call_site.h>
#include <lockstep/comm/job.h>
#include <lockstep/comm/stop_signal.h>
#include <lockstep/trainers/training_run.h>

#include "base/errors.h"
#include "base/os/process.h"
#include "base/trace/recorder.h"
#include "trainers/agreement.h"
#include "trainers/runs/kept_run.h"
#include "trainers/runs/progress_display.h"
#include "trainers/runs/report.h"
#include "trainers/runs/rescue.h"
#include "trainers/runs/run_folder.h"
#include "trainers/runs/save_clock.h"
#include "trainers/runs/verdict.h"
#include "trainers/trainer_state.h"

namespace lockstep {

using namespace detail;

class TrainingRun::State : public TrainingObserver {
 public:
  State(Group group, TrainingRunOptions options)
      : group_(std::move(group)), options_(std::move(options)), leads_(group_.rank() == 0) {
    if (options_.checkpoint_every < 0) bad_argument("checkpoint_every cannot be negative");
    if (may_regroup(group_)) kept_.emplace();
    if (!options_.folder && (options_.resume || (options_.checkpoint_every > 0 && !kept_)))
      bad_argument("a TrainingRun needs a folder to save to, or to resume from");
    // If ranks were lost before the run began, a run in the folder is somebody else's, and is not
    // resumed. A restart resumes in any case, since no process that began the run may be left.
    const bool had_begun = kept_ && !ranks_where(group_, kept_->had_begun()).empty();
    const bool was_restarted =
        kept_ ? !ranks_where(group_, is_a_restarted_process()).empty() : restarts_so_far() > 0;
    options_.resume = options_.resume || had_begun || ((options_.folder || kept_) && was_restarted);
    if (leads_ && options_.folder)
      folder_.emplace(*options_.folder, job_, options_.resume, had_begun);
    check_agreement(group_,
                    {{"--out", options_.folder ? "a folder" : "none"},
                     {"--resume", options_.resume ? "it on" : "it off"},
                     {"--checkpoint-every", std::to_string(options_.checkpoint_every)}},
                    "Give every rank the same data and flags.");
    if (options_.folder) group_.broadcast(job_, 0);
    if (options_.resume)
      checkpoint_ = share_newest_checkpoint(group_, folder_, kept_ ? kept_->checkpoint() : nullptr);
    if (kept_) kept_->note_beginning();
    if (checkpoint_) resumed = checkpoint_->recipe;
  }

  RunResult fit(Trainer& trainer, const Dataset* test, const PreparedData* data,
                const RunDescription& description) {
    if (std::exchange(trainer_, &trainer) != nullptr) bad_argument("a TrainingRun fits only once");
    refuse_own_keys(description.model_metadata, {"steps"});
    recipe_ = recipe_of(trainer, test, data, description.settings);
    check_agreement(group_, {recipe_.settings.begin(), recipe_.settings.end()},
                    "Give every rank the same data and flags.");
    if (folder_ && !checkpoint_) folder_->check_can_write(description.files);
    std::int64_t steps_reached = kept_ ? kept_->steps_reached() : 0;
    if (kept_) group_.all_reduce(steps_reached, ReduceOp::max);
    const Warnings of_resuming = restore();
    if (leads_) {
      announce(description, data != nullptr ? data->warnings : Warnings(), steps_reached);
      std::ranges::for_each(of_resuming, print_warning);
    }
    // It lasts through a rescue, which a signal must not cut short either.
    const auto stop_signal = options_.folder ? std::make_unique<StopSignal>(group_) : nullptr;
    stop_signal_ = stop_signal.get();
    if (options_.folder || (kept_ && is_sharded())) clock_.emplace(group_);
    try {
      RunResult result = train(test, data, description);
      keep_state();  // A rank may still be lost before the body ends.
      return result;
    } catch (const Error& error) {
      // The new rank 0 has cleared away the file that this one was writing.
      if (error.kind() == ErrorKind::storage && has_lost_folder())
        throw Error(ErrorKind::unresponsive, "rank 0 was silent for too long",
                    {group_.world_rank(0)});
      const bool regroups = leave_to_regroup(group_, error);
      // Even before a regrouping, since anything may end the job until the state is restored.
      save_after(error);
      if (regroups) keep_state();
      throw;
    } catch (...) {
      save_after(Error(ErrorKind::exception, ""));
      throw;
    }
  }

  void after_step(const Progress& progress) override {
    display_->after_step(progress);
    if (options_.folder && is_logged(progress.steps))
      log_step(progress, StateInPlace::gradient_norm(*trainer_));
    // At an epoch's end, saving waits for the evaluation.
    if (progress.steps % trainer_->steps_per_epoch() != 0 && progress.steps != progress.total_steps)
      save_or_stop_if_due(progress, /*ends_epoch=*/false);
  }

  void after_epoch(const Progress& progress) override {
    const Figures figures = display_->after_epoch(progress);
    // After a regrouping, the epoch may have been ended before.
    if (log_ && !log_->has_epoch_at(progress.steps))
      log_->add(progress.steps, progress.epoch, figures);
    if (progress.test) lowest_.see(progress.test->loss, progress.epoch);
    save_or_stop_if_due(progress, /*ends_epoch=*/true);
  }

  Recipe resumed;  ///< Empty if the run starts afresh.

 private:
  RunResult train(const Dataset* test, const PreparedData* data,
                  const RunDescription& description) {
    Trainer& trainer = *trainer_;
    // A finished run that is resumed keeps its trace and its report.
    const std::int64_t steps_left = trainer.progress().total_steps - trainer.progress().steps;
    if ((options_.folder || options_.trace) && steps_left > 0)
      trace::start(group_.size(),
                   options_.trace ? options_.folder.value_or(".") / "trace.json" : "");
    display_ = std::make_unique<ProgressDisplay>(
        trainer, data != nullptr ? &data->preprocessing : nullptr, leads_);
    if (folder_) open_log(folder_->path());

    const std::int64_t first_step = trainer.progress().steps;
    Progress progress = trainer.fit(test, this);
    if (test != nullptr && !progress.test) progress.test = trainer.evaluate(*test);
    if (leads_ && trainer.options().verify && steps_left > 0) {
      show(fmt::format(
          "verified {} steps: each synced gradient is a single process's, {}\n",
          progress.steps - first_step,
          trainer.options().sum_order == SumOrder::fixed ? "bit for bit" : "but for rounding"));
    }
    RunResult result{progress, trainer.digest(), display_->figures_of(progress),
                     display_->samples_per_second()};
    if (data != nullptr) {
      result.figures.merge(further_figures(group_, trainer.model(), trainer.loss(), data->test,
                                           data->preprocessing));
    }
    RunDescription record = description;
    if (leads_) conclude(result, record);
    if (options_.folder) write_results(result, std::move(record), test, data, steps_left > 0);
    result.peak_memory_mib = peak_memory_mib();
    // Nobody leaves before all is on the disk, since a late signal then ends the job.
    group_.all_reduce(result.peak_memory_mib, ReduceOp::max);
    return result;
  }

  static bool is_a_restarted_process() {
    return variable("LOCKSTEP_RESTARTS").value_or("0") != "0";
  }

  static std::int64_t peak_memory_mib() {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return (usage.ru_maxrss + 1023) / 1024;
  }

  bool is_sharded() const { return trainer_->options().sync == "sharded"; }
  bool has_lost_folder() const { return kept_ && folder_ && folder_->was_taken_over(); }

  /// A sharded member has only a part of the state, so it has to make do with the last `save`.
  void keep_state() const {
    if (!kept_) return;
    kept_->note_steps(trainer_->progress().steps);
    if (!is_sharded()) kept_->keep(checkpoint_alone(*trainer_, recipe_));
  }

  bool only_writes_first_model(const Checkpoint& checkpoint) const {
    if (trainer_->progress().total_steps >= checkpoint.position.steps) return false;
    std::error_code ignored;
    return !ranks_where(group_, folder_ && !exists(folder_->path() / "model.safetensors", ignored))
                .empty();
  }

  Warnings restore() {
    const std::optional<Checkpoint> checkpoint = std::exchange(checkpoint_, std::nullopt);
    if (!checkpoint) return {};
    // Or else a run whose data is lost, or is now read in another way, could never give its model.
    const bool has_other_data =
        only_writes_first_model(*checkpoint) && overlook_other_samples(checkpoint->recipe, recipe_);
    Warnings warnings =
        compare_for_resume(checkpoint->recipe, recipe_, options_.folder.value_or(""));
    if (has_other_data) {
      warnings.emplace_back(
          "the data is not what the run began with. No step is taken, so its model is written all "
          "the same, and scored on this data");
    }
    restore_checkpoint(group_, *trainer_, *checkpoint);
    if (kept_ && !is_sharded()) kept_->keep("");  // The trainer has it now.
    return warnings;
  }

  void announce(const RunDescription& description, const Warnings& of_data,
                std::int64_t steps_reached) const {
    for (const std::string& line : description.summary) show(line + "\n");
    for (const std::string& warning : of_data)
      print_warning(options_.reword ? options_.reword(warning) : warning);
    std::ranges::for_each(description.warnings, print_warning);
    const Progress& now = trainer_->progress();
    if (options_.resume && now.steps == 0) {
      show("there is no checkpoint yet, so the run starts afresh\n");
    } else if (options_.resume) {
      show(fmt::format("resuming after step {}{}\n", now.steps,
                       now.steps < now.total_steps ? "" : ", so no step is left to take"));
    }
    if (steps_reached > now.steps) {
      show(
          fmt::format("the run had reached step {}, but the lost ranks took a part of that state "
                      "along; steps to take again: {}\n",
                      steps_reached, steps_reached - now.steps));
    }
  }

  void open_log(const std::filesystem::path& folder) {
    const Progress& now = trainer_->progress();
    const std::vector<Metric>& history = log_.emplace(folder, now.steps).history();
    // Another rank may have finished a step that rank 0 did not live to log.
    if (is_logged(now.steps) && (history.empty() || history.back().step < now.steps))
      log_step(now, 0);
    for (const Metric& metric : history) {
      if (metric.values.contains("test_loss"))
        lowest_.see(metric.values.at("test_loss"), metric.epoch);
    }
  }

  /// Often enough for a curve of each epoch and of the whole run.
  bool is_logged(std::int64_t step) const {
    const std::int64_t interval =
        std::min(trainer_->steps_per_epoch() / 20, trainer_->scheduled_steps() / 400);
    return step % std::clamp<std::int64_t>(interval, 1, 100) == 0;
  }

  void log_step(const Progress& progress, double norm) {
    // Until the first loss has come back from a GPU, there is none.
    if (!log_ || progress.batch_loss == 0) return;
    Figures figures{{"batch_loss", progress.batch_loss},
                    {"learning_rate", trainer_->options().learning_rate.at(
                                          progress.steps - 1, trainer_->scheduled_steps())}};
    if (norm != 0) figures["gradient_norm"] = norm;
    log_->add(progress.steps, progress.epoch, std::move(figures));
  }

  /// Says how the run went, and adds that to the record for its report.
  void conclude(const RunResult& result, RunDescription& record) const {
    for (const std::string& line : remarks_on(result))
      show(record.summary.emplace_back(line) + "\n");
    if (result.progress.best_epoch > 0) {
      Figures of_best = result.figures;
      of_best.erase("train_loss");  // That is the last epoch's.
      show(fmt::format("best epoch  {}\n", describe(of_best)));
    }
    for (const std::string& doubt : doubts_about(result, *trainer_, lowest_))
      print_warning(record.warnings.emplace_back(doubt));
  }

  void save_or_stop_if_due(const Progress& progress, bool ends_epoch) {
    if (!clock_) return;
    const bool is_last = progress.steps == progress.total_steps;
    const bool stops = !is_last && stop_signal_ != nullptr && stop_signal_->poll() != 0;
    const std::int64_t every = options_.checkpoint_every;
    if (is_last || stops || (every != 0 && progress.steps % every == 0) ||
        clock_->is_due(ends_epoch))
      clock_->time([&] { save(); });
    if (stops) stop();
  }

  void save() {
    const Phase phase("checkpoint");
    if (kept_ && !options_.folder)
      return kept_->keep(checkpoint_for_everyone(group_, *trainer_, recipe_));
    const std::int64_t steps = trainer_->progress().steps;
    save_checkpoint(group_, *trainer_, recipe_,
                    folder_ ? checkpoint_path(folder_->path(), steps) : "");
    if (folder_ && !has_lost_folder()) folder_->remove_checkpoints_before(steps);
  }

  bool has_whole_state_after(const Error& cause) const {
    if (cause.kind() == ErrorKind::diverged || cause.kind() == ErrorKind::mismatch) return false;
    // Unless it may regroup, a GPU updates the weights before it knows that the sum has arrived.
    return (!is_sharded() || group_.size() == 1) &&
           (kept_ || trainer_->model().device() == Device::cpu);
  }

  /// On another host the path may lead to another run, and ranks that have gone on without this one
  /// have taken the folder over. If rank 0 is lost with its disk, a new folder is better than none.
  bool may_save_in(const std::filesystem::path& folder, const Error& cause) const {
    if (folder_) return !has_lost_folder();
    const std::string owner = job_in(folder);
    return owner.empty() ? std::ranges::count(cause.ranks(), group_.world_rank(0)) > 0
                         : owner == job_;
  }

  void save_after(const Error& cause) const try {
    const std::int64_t steps = trainer_->progress().steps;
    if (!options_.folder || has_stopped_ || steps == 0 || !has_whole_state_after(cause) ||
        !may_save_in(*options_.folder, cause) || !rescue(*trainer_, recipe_, *options_.folder))
      return;
    show(fmt::format("step {} is saved in {}; {}add --resume to go on\n", steps,
                     options_.folder->string(), kept_ ? "if the job ends, " : ""));
  } catch (const std::exception& error) {
    if (cause.kind() != ErrorKind::storage)  // Or else the job's report says the same.
      print_warning(fmt::format("the last steps could not be saved: {}", error.what()));
  }

  void stop() {
    group_.barrier();  // Nobody says so before it is on the disk.
    has_stopped_ = true;
    stop_signal_->stop(fmt::format("Step {} of {} is saved; add --resume to go on",
                                   trainer_->progress().steps, trainer_->progress().total_steps));
  }

  void write_results(const RunResult& result, RunDescription description, const Dataset* test,
                     const PreparedData* data, bool took_steps) const {
    Recordings recordings = gather_recordings(group_);
    if (!folder_ || !log_) return;
    const std::filesystem::path& path = folder_->path();
    const std::int64_t steps = result.progress.steps;
    const bool reports = took_steps || !folder_->has_report_of(steps);
    const auto preprocessing = data != nullptr ? std::optional(data->preprocessing) : std::nullopt;
    description.model_metadata["steps"] = std::to_string(steps);
    for (const auto& [name, bytes] : description.files) {
      std::error_code ignored;  // Writing the file then says what is wrong.
      create_directories((path / name).parent_path(), ignored);
      replace_file(path / name, bytes);
    }
    save_model(trainer_->model(), path / "model.safetensors", preprocessing,
               description.model_metadata);
    description.settings = recipe_.settings;
    if (kept_ && restarts_so_far() > 0) {
      description.summary.push_back(
          fmt::format("the job lost ranks and regrouped, and it ended with {} {}", group_.size(),
                      group_.size() == 1 ? "rank" : "ranks"));
    }
    if (data != nullptr)
      std::ranges::copy(data->warnings, std::back_inserter(description.warnings));
    if (reports) {
      replace_file(path / "report.html",
                   to_html({path, description, result, log_->history(), preprocessing,
                            trainer_->model(), test, std::move(recordings)}));
    }
    show(fmt::format("saved model.safetensors{} in {}\n", reports ? " and report.html" : "",
                     path.string()));
  }

  Group group_;
  TrainingRunOptions options_;
  bool leads_;
  std::string job_ = random_token();  ///< Rank 0's, if there is a folder.
  std::optional<RunFolder> folder_;   ///< Only on rank 0, as is the log.
  std::optional<MetricsLog> log_;
  std::optional<KeptRun> kept_;           ///< If the job may regroup.
  std::optional<Checkpoint> checkpoint_;  ///< Until it is restored.

  Trainer* trainer_ = nullptr;
  Recipe recipe_;
  LowestLoss lowest_;
  std::unique_ptr<ProgressDisplay> display_;
  StopSignal* stop_signal_ = nullptr;  ///< During `fit`, if there is a folder.
  std::optional<SaveClock> clock_;     ///< If there is anything to save to.
  bool has_stopped_ = false;
};

TrainingRun::TrainingRun(Group group, TrainingRunOptions options, Group::Where where) {
  const CallSite site(where);
  state_ = std::make_unique<State>(std::move(group), std::move(options));
}

TrainingRun::TrainingRun(TrainingRun&&) noexcept = default;
TrainingRun::~TrainingRun() = default;

const Settings& TrainingRun::resumed_settings() const { return state_->resumed.settings; }

std::optional<Preprocessing> TrainingRun::resumed_preprocessing() const {
  if (state_->resumed.preprocessing.empty()) return std::nullopt;
  return Preprocessing::from_json(state_->resumed.preprocessing);
}

RunResult TrainingRun::fit(Trainer& trainer, const PreparedData& data,
                           const RunDescription& description, Group::Where where) {
  const CallSite site(where);
  return state_->fit(trainer, &data.test, &data, description);
}

RunResult TrainingRun::fit(Trainer& trainer, const Dataset* test, const RunDescription& description,
                           Group::Where where) {
  const CallSite site(where);
  return state_->fit(trainer, test, nullptr, description);
}

}  // namespace lockstep

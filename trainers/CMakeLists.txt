lockstep_library(trainers)
lockstep_unit(lockstep_trainers loop -O2
  agreement.cc
  early_stopping.cc
  evaluation.cc
  feed.cc
  loss_monitor.cc
  passes.cc
  predict.cc
  sampler.cc
  scores.cc
  settings.cc
  sync/all_reduce.cc
  sync/local_sums.cc
  sync/master_worker.cc
  sync/plan.cc
  sync/sharded.cc
  sync/slice_sum.cc
  sync/slots.cc
  sync/strategy.cc
  trainer.cc
  trainer_setup.cc
  trainer_state.cc
  verifier.cc)
lockstep_unit(lockstep_trainers runs -O1
  runs/checkpoint_file.cc
  runs/checkpoint_store.cc
  runs/gpt_files.cc
  runs/html/chart.cc
  runs/html/html.cc
  runs/linear_layers.cc
  runs/metrics.cc
  runs/migration.cc
  runs/model_file.cc
  runs/progress_display.cc
  runs/recipe.cc
  runs/report.cc
  runs/report_timing.cc
  runs/run_folder.cc
  runs/save_clock.cc
  runs/tensorboard.cc
  runs/training_run.cc
  runs/verdict.cc)
lockstep_formula_unit(trainers sync/sum_tree.cc)
target_link_libraries(lockstep_trainers PUBLIC lockstep::data lockstep::nn PRIVATE lockstep_json lockstep_xxhash)

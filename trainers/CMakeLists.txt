lockstep_library(trainers
  agreement.cc
  data/array.cc
  data/array_data.cc
  data/array_set.cc
  data/categories.cc
  data/cells.cc
  data/column_roles.cc
  data/csv_reader.cc
  data/data_request.cc
  data/decimal_marks.cc
  data/encoding.cc
  data/idx_file.cc
  data/input_file.cc
  data/npy_file.cc
  data/schema.cc
  data/shared_data.cc
  data/source.cc
  data/spirals.cc
  data/table.cc
  data/table_data.cc
  data/table_file.cc
  data/table_layout.cc
  data/targets.cc
  data/tensor_dataset.cc
  data/zip_archive.cc
  evaluation.cc
  feed.cc
  files/safetensors.cc
  files/tensorboard.cc
  files/weights_file.cc
  loss_monitor.cc
  program/checkpoint_file.cc
  program/model_file.cc
  sync/all_reduce.cc
  sync/gradient_sync.cc
  sync/local_sums.cc
  sync/master_worker.cc
  sync/plan.cc
  sync/sharded.cc
  sync/slice_sum.cc
  sync/strategy.cc
  trainer.cc
  verifier.cc)
lockstep_formula_sources(trainers sync/sum_tree.cc)
target_link_libraries(lockstep_trainers
  PUBLIC lockstep::nn
  PRIVATE lockstep_csv lockstep_json lockstep_xxhash lockstep_zip lockstep_zlib)

lockstep_program(trainer
  program/announce.cc
  program/flags.cc
  program/main.cc
  program/metrics.cc
  program/network.cc
  program/predict.cc
  program/progress_display.cc
  program/result.cc
  program/run_folder.cc
  program/run_keeper.cc
  program/settings.cc
  program/stray_flags.cc
  program/train.cc
  report/chart.cc
  report/html.cc
  report/report.cc
  report/timing.cc)
target_link_libraries(trainer_objects PRIVATE lockstep::trainers lockstep_cxxopts lockstep_json)
# Its regular expressions take long to compile, and run at every start of every rank.
target_compile_definitions(trainer_objects PRIVATE CXXOPTS_NO_REGEX)

lockstep_library(trainers
  agreement.cc
  data/idx_file.cc
  data/idx_folder.cc
  data/input_file.cc
  data/spirals.cc
  data/tensor_dataset.cc
  sync/all_reduce.cc
  sync/gradient_sync.cc
  sync/local_sums.cc
  sync/master_worker.cc
  sync/plan.cc
  sync/sharded.cc
  sync/slice_sum.cc
  sync/strategy.cc
  trainer.cc)
lockstep_formula_sources(trainers sync/sum_tree.cc)
target_link_libraries(lockstep_trainers
  PUBLIC lockstep::nn
  PRIVATE lockstep_xxhash lockstep_zlib)

lockstep_program(trainer
  program/flags.cc
  program/main.cc
  program/progress_display.cc
  program/result.cc)
target_link_libraries(trainer_objects PRIVATE lockstep::trainers lockstep_cxxopts lockstep_json)
# Its regular expressions take long to compile, and run at every start of every rank.
target_compile_definitions(trainer_objects PRIVATE CXXOPTS_NO_REGEX)

lockstep_library(testing
  faults.cc
  gradients.cc
  program.cc
  rank_side.cc
  ranks.cc
  sync.cc
  sync_diagnosis.cc
  sync_mistakes.cc)
target_link_libraries(lockstep_testing PUBLIC lockstep::nn GTest::gtest)

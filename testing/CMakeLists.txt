lockstep_library(testing)
lockstep_unit(lockstep_testing testing -O1
  faults.cc
  gradients.cc
  program.cc
  ranks.cc
  sync.cc
  sync_diagnosis.cc
  sync_steps.cc)
target_link_libraries(lockstep_testing PUBLIC lockstep::nn GTest::gtest)

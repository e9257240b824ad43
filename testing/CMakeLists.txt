lockstep_library(testing
  program.cc
  rank_side.cc
  ranks.cc)
target_link_libraries(lockstep_testing PUBLIC lockstep::comm GTest::gtest)

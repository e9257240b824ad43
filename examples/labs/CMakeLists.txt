# README.md describes the labs. A grading program is grading/, a lab's grader.cc and an answer.

add_library(lab_grading STATIC EXCLUDE_FROM_ALL)
lockstep_unit(lab_grading grading grading/jobs.cc grading/main.cc grading/words.cc)
lockstep_configure(lab_grading)
target_include_directories(lab_grading PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_link_libraries(lab_grading PUBLIC lockstep::tensor lockstep_fmt PRIVATE lockstep_json)
# An index that is out of range then stops an answer, with a message, where it happens.
target_compile_options(lab_grading PUBLIC -O0 -D_GLIBCXX_ASSERTIONS)

# ./dev lab names the lab, and fills answer.cc.
if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${LOCKSTEP_LAB}/grader.cc)
  set(answer ${CMAKE_CURRENT_BINARY_DIR}/answer.cc)
  file(TOUCH ${answer})
  add_executable(grade EXCLUDE_FROM_ALL ${answer} ${LOCKSTEP_LAB}/grader.cc)
  target_link_libraries(grade PRIVATE lab_grading)
  target_compile_options(grade PRIVATE -g -UNDEBUG -Wall -Werror=return-type)
  set_target_properties(grade PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()

add_library(program_flags STATIC)
lockstep_unit(program_flags flags -O1 common/flag_values.cc)
lockstep_configure(program_flags)
target_link_libraries(program_flags PUBLIC lockstep::comm PRIVATE lockstep_cxxopts)
# Its regular expressions take long to compile, and run at every start of every rank.
target_compile_definitions(program_flags PRIVATE CXXOPTS_NO_REGEX)

lockstep_program(trainer -O1
  trainer/advice.cc
  trainer/families.cc
  trainer/flag_names.cc
  trainer/flags.cc
  trainer/text_models.cc
  trainer/main.cc
  trainer/network.cc
  trainer/network_commands.cc
  trainer/text_commands.cc
  trainer/train.cc)
target_link_libraries(trainer_objects PRIVATE lockstep::trainers lockstep_json program_flags)

lockstep_program(lockstep-run run/main.cc)
target_link_libraries(lockstep-run_objects PRIVATE lockstep::comm)
configure_file(run/python/sitecustomize.py ${PROJECT_BINARY_DIR}/share/lockstep/python/sitecustomize.py COPYONLY)

lockstep_program(lockstep-bench bench/main.cc)
target_link_libraries(lockstep-bench_objects PRIVATE lockstep::tensor program_flags)

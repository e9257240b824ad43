# The Python package. It is usable from build/python, and pip installs it by the rules at the end.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

lockstep_join(bindings bindings
  bindings/group.cc
  bindings/module.cc
  bindings/test_kit.cc)
# The parts of the C++ test kit that need no GoogleTest.
lockstep_join(test_kit test-kit
  ../testing/faults.cc
  ../testing/sync_diagnosis.cc
  ../testing/sync_steps.cc)
# The module uses only Python's stable ABI, so it serves every later version too. The part of
# nanobind that depends on the version is in the package nanobind-backend.
nanobind_add_module(lockstep_python ${bindings} ${test_kit}
  BACKEND_MODULE nanobind_backend STABLE_ABI_VERSION 3.11 NB_SUPPRESS_WARNINGS
  BACKEND_PYPI nanobind_backend) # It becomes a macro, in which clang-tidy takes a - for a minus.
lockstep_configure(lockstep_python)
target_include_directories(lockstep_python PRIVATE ${PROJECT_SOURCE_DIR}/testing/include)
target_link_libraries(lockstep_python PRIVATE lockstep::trainers)
# It exports only its entry point, so nothing in it can clash with PyTorch's CUDA runtime.
target_link_options(lockstep_python PRIVATE -Wl,--exclude-libs,ALL)
set(package ${CMAKE_CURRENT_BINARY_DIR}/lockstep)
set_target_properties(lockstep_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
add_dependencies(lockstep_python trainer lockstep-run)

file(MAKE_DIRECTORY ${package})
file(GLOB earlier_links ${package}/*.py) # Their sources may be gone.
file(REMOVE ${package}/bin ${earlier_links})
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/lockstep lockstep/*)
foreach(source ${sources})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/lockstep/${source} ${package}/${source} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/bin ${package}/bin SYMBOLIC)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/_lockstep_autoload.py
  ${CMAKE_CURRENT_BINARY_DIR}/_lockstep_autoload.py SYMBOLIC)

# What pip makes of the entry points in pyproject.toml.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/bin/lockstep-check @ONLY CONTENT [[#!/bin/sh
PYTHONPATH="@CMAKE_CURRENT_BINARY_DIR@${PYTHONPATH:+:$PYTHONPATH}" exec python3 -P -m lockstep.check "$@"
]])
file(CHMOD ${PROJECT_BINARY_DIR}/bin/lockstep-check PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
file(WRITE ${package}_build.dist-info/METADATA "Name: lockstep-build\nVersion: 0\n")
file(WRITE ${package}_build.dist-info/entry_points.txt
  "[torch.distributed.backends]\nlockstep = lockstep.torch:_register\n"
  "[torch.backends]\nlockstep = _lockstep_autoload:import_if_wanted\n")

if(SKBUILD)
  install(FILES _lockstep_autoload.py DESTINATION .)
  install(FILES ../programs/run/python/sitecustomize.py DESTINATION lockstep/share/lockstep/python)
  install(TARGETS lockstep_python LIBRARY DESTINATION lockstep)
  install(TARGETS trainer lockstep-run RUNTIME DESTINATION lockstep/bin)
endif()

# Adds to any target, a user's too, sources whose formulas may run on a GPU. They are plain C++,
# which nvcc compiles if the build has CUDA. The whole target rounds as Lockstep does.
function(lockstep_formulas target)
  # The compiler may not fuse a multiply with an add, since only some processors could. The macro
  # tells Lockstep's headers so. The last two flags change no result, and let loops with sqrt or a
  # comparison use vectors.
  set(arithmetic -ffp-contract=off -DLOCKSTEP_NEVER_FUSES -fno-math-errno -fno-trapping-math)
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${arithmetic}>")
  if(NOT ARGN)
    return()
  endif()
  target_sources(${target} PRIVATE ${ARGN})
  get_property(architectures GLOBAL PROPERTY LOCKSTEP_ARCHITECTURES)
  if(NOT architectures)
    return()
  endif()
  if(NOT CMAKE_CUDA_COMPILER_LOADED)
    message(STATUS "Lockstep: the project has not enabled CUDA, so ${target}'s formulas are for CPUs")
    return()
  endif()
  list(TRANSFORM arithmetic PREPEND -Xcompiler=)
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${arithmetic};--fmad=false>")
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CUDA)
  set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES "${architectures}")
endfunction()

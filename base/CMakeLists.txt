lockstep_library(base)
lockstep_unit(lockstep_base base -O2
  gpu/memory.cc
  gpu/waiting.cc
  os/console.cc
  os/limits.cc
  os/local_socket.cc
  os/process.cc
  text.cc
  trace/recorder.cc
  values.cc
  vectors.cc)
# By itself, so that a program that reads no text does not load ICU.
lockstep_unit(lockstep_base encoding -O1 encoding.cc)
target_link_libraries(lockstep_base
  PUBLIC Threads::Threads PRIVATE lockstep_eigen lockstep_icu ${CMAKE_DL_LIBS})

if(LOCKSTEP_HAS_CUDA)
  lockstep_unit(lockstep_base cuda -O2 gpu/runtime_cuda.cc)
  target_link_libraries(lockstep_base PRIVATE lockstep_cuda_headers lockstep_cudart)
  # For every file that nvcc compiles, a user's too. CMake knows CUDA C++20 only from 3.25.2.
  set(nvcc --expt-relaxed-constexpr --extended-lambda)
  if(CMAKE_VERSION VERSION_LESS 3.25.2)
    list(APPEND nvcc -std=c++20)
  endif()
  target_compile_options(lockstep_base PUBLIC "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc}>")
else()
  target_sources(lockstep_base PRIVATE gpu/runtime_absent.cc)
endif()

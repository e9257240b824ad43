lockstep_library(comm
  backend.cc
  buffer.cc
  bytes.cc
  console.cc
  cores.cc
  dtype.cc
  error.cc
  output_file.cc
  range.cc
  shape.cc
  text.cc
  version.cc
  control/coordinator.cc
  control/delay_watch.cc
  control/diagnosis.cc
  control/key_values.cc
  control/link.cc
  control/messages.cc
  control/server.cc
  control/store.cc
  gloo/collectives.cc
  gloo/gloo_backend.cc
  gloo/linkage.cc
  gloo/mesh.cc
  gloo/signatures.cc
  gpu/memory.cc
  gpu/roll_call.cc
  gpu/waiting.cc
  group/executor.cc
  group/group.cc
  group/ledger.cc
  group/operation.cc
  group/parcels.cc
  group/pending.cc
  group/reduction.cc
  group/session.cc
  group/signature.cc
  group/staging.cc
  group/validate.cc
  launch/agent_store.cc
  launch/job.cc
  launch/join.cc
  launch/launcher.cc
  launch/output.cc
  launch/placement.cc
  launch/process.cc
  launch/rendezvous.cc
  launch/run.cc
  launch/settings.cc
  launch/stop_signal.cc
  net/event_loop.cc
  net/sockets.cc
  shm/collectives.cc
  shm/messages.cc
  shm/region.cc
  shm/rounds.cc
  shm/seating.cc
  shm/sharing.cc
  shm/shm_backend.cc
  shm/waiter.cc
  trace/recorder.cc
  trace/recording.cc
  trace/trace_range.cc
)
target_link_libraries(lockstep_comm
  PUBLIC Threads::Threads
  PRIVATE lockstep_asio lockstep_eigen lockstep_gloo lockstep_xxhash ${CMAKE_DL_LIBS})

get_filename_component(gloo_name ${LOCKSTEP_gloo_LIBRARY} NAME_WE)
set_source_files_properties(gloo/linkage.cc PROPERTIES COMPILE_DEFINITIONS
  "LOCKSTEP_GLOO_NAME=\"${gloo_name}\"")

set_source_files_properties(version.cc PROPERTIES COMPILE_DEFINITIONS
  "LOCKSTEP_DEVICES=\"cpu$<$<BOOL:${LOCKSTEP_HAS_CUDA}>:, cuda>\"")

if(LOCKSTEP_HAS_CUDA)
  target_sources(lockstep_comm PRIVATE gpu/library.cc gpu/nvtx.cc gpu/runtime_cuda.cc)
  target_link_libraries(lockstep_comm PRIVATE lockstep_cuda_headers lockstep_cudart)
  # For every file that nvcc compiles, a user's too. CMake knows CUDA C++20 only from 3.25.2.
  set(nvcc --expt-relaxed-constexpr --extended-lambda)
  if(CMAKE_VERSION VERSION_LESS 3.25.2)
    list(APPEND nvcc -std=c++20)
  endif()
  target_compile_options(lockstep_comm PUBLIC "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc}>")
else()
  target_sources(lockstep_comm PRIVATE gpu/runtime_absent.cc)
endif()

if(LOCKSTEP_HAS_NCCL)
  target_sources(lockstep_comm PRIVATE
    nccl/api.cc
    nccl/backlog.cc
    nccl/collectives.cc
    nccl/communicators.cc
    nccl/environment.cc
    nccl/nccl_backend.cc
    nccl/turns.cc)
  lockstep_formula_sources(comm nccl/recoding.cc)
else()
  target_sources(lockstep_comm PRIVATE nccl/absent.cc)
endif()

lockstep_program(lockstep-run launch/lockstep_run.cc)
target_link_libraries(lockstep-run_objects PRIVATE lockstep::comm)

lockstep_library(comm
  backend.cc
  buffer.cc
  console.cc
  dtype.cc
  error.cc
  shape.cc
  text.cc
  control/coordinator.cc
  control/diagnosis.cc
  control/key_values.cc
  control/link.cc
  control/messages.cc
  control/server.cc
  control/store.cc
  gloo/collectives.cc
  gloo/gloo_backend.cc
  gloo/mesh.cc
  group/executor.cc
  group/group.cc
  group/ledger.cc
  group/operation.cc
  group/pending.cc
  group/reduction.cc
  group/session.cc
  group/signature.cc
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
  net/event_loop.cc
  net/sockets.cc
)
target_link_libraries(lockstep_comm
  PUBLIC Threads::Threads
  PRIVATE lockstep_asio lockstep_eigen lockstep_gloo lockstep_xxhash)

lockstep_program(lockstep-run launch/lockstep_run.cc)
target_link_libraries(lockstep-run PRIVATE lockstep::comm)

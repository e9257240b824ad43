# Headers that have moved since a release. Each old path stays as a header that includes the new one.

set(lockstep_forwarding_folder ${PROJECT_BINARY_DIR}/forwarding)

function(lockstep_forward old_layer new_layer)
  foreach(header ${ARGN})
    file(CONFIGURE OUTPUT ${lockstep_forwarding_folder}/lockstep/${old_layer}/${header}
         CONTENT "#include <lockstep/${new_layer}/${header}>\n")
  endforeach()
endfunction()

lockstep_forward(comm base
  buffer.h dtype.h error.h gpu.h range.h seconds.h shape.h trace.h detail/kernel.h detail/vectorised.h)
lockstep_forward(trainers data dataset.h)

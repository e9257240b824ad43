# What a user of the first release may have written. examples/ is that release's, unchanged, and
# headers.txt lists each of its headers after the target that had it. Never edit either.
cmake_minimum_required(VERSION 3.22)
project(release CXX)
find_package(lockstep REQUIRED)
add_subdirectory(examples)

foreach(layer comm tensor nn trainers testing)
  file(STRINGS headers.txt lines REGEX "^${layer} ")
  list(TRANSFORM lines REPLACE ".* (.*)" "#include <\\1>\n")
  # Every target brought comm along.
  file(WRITE ${PROJECT_BINARY_DIR}/${layer}.cc
       ${lines} "#include <lockstep/comm/comm.h>\n"
       "int main() { return lockstep::available_backends().empty() ? 1 : 0; }\n")
  add_executable(headers_of_${layer} ${PROJECT_BINARY_DIR}/${layer}.cc)
  target_link_libraries(headers_of_${layer} PRIVATE lockstep::${layer})
endforeach()

# `cmake --install`, the files that find_package reads, and the .deb.
include(CMakePackageConfigHelpers)

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/lockstep)

# All that `cmake --install` needs.
add_custom_target(lockstep_installable DEPENDS trainer lockstep-run lockstep-bench)

install(TARGETS trainer lockstep-run lockstep-bench)
install(FILES ${PROJECT_SOURCE_DIR}/programs/run/python/sitecustomize.py DESTINATION share/lockstep/python)
install(TARGETS lockstep EXPORT libraries)
foreach(layer base comm tensor nn data trainers)
  install(TARGETS lockstep_${layer} EXPORT libraries)
  install(DIRECTORY ${layer}/include/ TYPE INCLUDE)
endforeach()
install(EXPORT libraries NAMESPACE lockstep:: DESTINATION ${config_folder})

if(TARGET lockstep_testing)
  add_dependencies(lockstep_installable lockstep_testing)
  install(TARGETS lockstep_testing EXPORT testing)
  install(DIRECTORY testing/include/ TYPE INCLUDE)
  install(EXPORT testing NAMESPACE lockstep:: DESTINATION ${config_folder})
else()
  message(STATUS "Lockstep: no GoogleTest (libgtest-dev), so lockstep::testing is not installed")
endif()

# So that a program can link a CUDA build where there is no Toolkit.
if(LOCKSTEP_HAS_CUDA)
  install(FILES $<TARGET_FILE:CUDA::cudart_static> DESTINATION ${CMAKE_INSTALL_LIBDIR}/lockstep)
endif()

install(FILES README.md CONTRIBUTING.md TYPE DOC)
install(DIRECTORY docs examples TYPE DOC PATTERN reference.md EXCLUDE PATTERN solutions EXCLUDE)

# The reference links to the headers, which are installed elsewhere.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS docs/reference.md)
file(READ docs/reference.md reference)
file(RELATIVE_PATH headers ${CMAKE_INSTALL_FULL_DOCDIR}/docs ${CMAKE_INSTALL_FULL_INCLUDEDIR})
string(REGEX REPLACE "\\.\\./[a-z]+/include" "${headers}" reference "${reference}")
file(WRITE ${PROJECT_BINARY_DIR}/reference.md "${reference}")
install(FILES ${PROJECT_BINARY_DIR}/reference.md DESTINATION ${CMAKE_INSTALL_DOCDIR}/docs)

get_property(lockstep_dependencies GLOBAL PROPERTY LOCKSTEP_DEPENDENCIES)
get_property(lockstep_linked_packages GLOBAL PROPERTY LOCKSTEP_LINKED_PACKAGES)
list(REMOVE_DUPLICATES lockstep_linked_packages)
configure_file(cmake/lockstep-config.cmake.in lockstep-config.cmake @ONLY)
write_basic_package_version_file(lockstep-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES
  cmake/formulas.cmake
  ${PROJECT_BINARY_DIR}/lockstep-config.cmake
  ${PROJECT_BINARY_DIR}/lockstep-config-version.cmake
  DESTINATION ${config_folder})

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Lockstep project")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
# What the programs load, and what a user's program links because the libraries are static.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
list(JOIN lockstep_linked_packages ", " CPACK_DEBIAN_PACKAGE_DEPENDS)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "cmake, g++, libgtest-dev")
include(CPack)

# Every dependency is a system package; nothing is downloaded.

find_package(Threads REQUIRED)

set(lockstep_missing "")

# Makes the target lockstep_<name> from a header and, if it has one, a library. Some of these
# packages have no CMake files of their own.
function(lockstep_find name package header)
  cmake_parse_arguments(PARSE_ARGV 3 arg "" "LIBRARY;SUFFIX" "")
  find_path(LOCKSTEP_${name}_INCLUDE_DIR ${header} PATH_SUFFIXES ${arg_SUFFIX})
  if(arg_LIBRARY)
    find_library(LOCKSTEP_${name}_LIBRARY ${arg_LIBRARY})
  endif()
  if(NOT LOCKSTEP_${name}_INCLUDE_DIR OR (arg_LIBRARY AND NOT LOCKSTEP_${name}_LIBRARY))
    set(lockstep_missing ${lockstep_missing} ${package} PARENT_SCOPE)
    return()
  endif()
  # For the installed package.
  set_property(GLOBAL APPEND PROPERTY LOCKSTEP_DEPENDENCIES ${name}:${package}:${arg_LIBRARY})
  if(arg_LIBRARY)
    set_property(GLOBAL APPEND PROPERTY LOCKSTEP_LINKED_PACKAGES ${package})
  endif()
  add_library(lockstep_${name} INTERFACE IMPORTED)
  target_include_directories(lockstep_${name} INTERFACE ${LOCKSTEP_${name}_INCLUDE_DIR})
  target_link_libraries(lockstep_${name} INTERFACE ${LOCKSTEP_${name}_LIBRARY})
endfunction()

lockstep_find(asio libasio-dev asio/io_context.hpp)
lockstep_find(csv libcsv-dev csv.h LIBRARY csv)
lockstep_find(cxxopts libcxxopts-dev cxxopts.hpp)
lockstep_find(eigen libeigen3-dev Eigen/Core SUFFIX eigen3)
lockstep_find(exif libexif-dev libexif/exif-data.h LIBRARY exif)
lockstep_find(fmt libfmt-dev fmt/format.h LIBRARY fmt)
lockstep_find(gloo libgloo-dev gloo/allreduce.h LIBRARY gloo)
lockstep_find(highway libhwy-dev hwy/highway.h)
lockstep_find(icu libicu-dev unicode/ucnv.h LIBRARY icuuc)
lockstep_find(icu_i18n libicu-dev unicode/ucsdet.h LIBRARY icui18n)
lockstep_find(jpeg libjpeg-dev jpeglib.h LIBRARY jpeg)
lockstep_find(json nlohmann-json3-dev nlohmann/json.hpp)
lockstep_find(png libpng-dev png.h LIBRARY png)
lockstep_find(random123 librandom123-dev Random123/philox.h)
lockstep_find(sodium libsodium-dev sodium.h LIBRARY sodium)
lockstep_find(xxhash libxxhash-dev xxhash.h LIBRARY xxhash)
lockstep_find(zip libzip-dev zip.h LIBRARY zip)
lockstep_find(zlib zlib1g-dev zlib.h LIBRARY z)

if(lockstep_missing)
  list(REMOVE_DUPLICATES lockstep_missing)
  list(JOIN lockstep_missing " " lockstep_missing)
  message(FATAL_ERROR "Lockstep needs these libraries (by their Debian and Ubuntu names): "
                      "${lockstep_missing}\n./dev build installs them.")
endif()

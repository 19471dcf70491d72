# Decides whether the linear family's tuned path is built, which takes CUTLASS's headers. Sets either
# LOSSOPS_CUTLASS_VERSION and LOSSOPS_CUTLASS_INCLUDE, or LOSSOPS_WHY_NO_CUTLASS.
include("${CMAKE_CURRENT_LIST_DIR}/LossopsTorch.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/Warn.cmake")

# Looks in CUTLASS_ROOT, then where `make` and pip put the Python package, then in CMake's usual
# places. A failure is not cached, so the next run sees headers that have been installed since.
function(_lossops_find_cutlass out_include out_version)
  lossops_python_package(cutlass_library package)
  find_path(include cutlass/version.h NO_CACHE
    HINTS ${CUTLASS_ROOT} ENV CUTLASS_ROOT "${PROJECT_BINARY_DIR}/cutlass/cutlass_library" ${package}
    PATH_SUFFIXES include source/include)
  set(version "")
  if(include)
    file(STRINGS "${include}/cutlass/version.h" lines REGEX "^#define CUTLASS_(MAJOR|MINOR|PATCH) ")
    string(REGEX MATCHALL "[0-9]+" numbers "${lines}")
    list(JOIN numbers "." version)
  endif()
  set(${out_include} "${include}" PARENT_SCOPE)
  set(${out_version} "${version}" PARENT_SCOPE)
endfunction()

if(NOT LOSSOPS_CUTLASS MATCHES "^(AUTO|ON|OFF)$")
  message(FATAL_ERROR "lossops: LOSSOPS_CUTLASS is '${LOSSOPS_CUTLASS}'; it must be AUTO, ON or OFF")
elseif(LOSSOPS_CUTLASS STREQUAL "OFF")
  set(LOSSOPS_WHY_NO_CUTLASS "LOSSOPS_CUTLASS was OFF")
elseif(NOT LOSSOPS_WITH_CUDA)
  set(LOSSOPS_WHY_NO_CUTLASS "the build is for the CPU")
elseif(LOSSOPS_CUTLASS STREQUAL "AUTO" AND NOT LOSSOPS_CUDA_ARCH_LIST MATCHES "(^| )9\\.0")
  set(LOSSOPS_WHY_NO_CUTLASS "9.0 was not among the architectures")
else()
  _lossops_find_cutlass(LOSSOPS_CUTLASS_INCLUDE found_version)
  # The epilogue uses interfaces of CUTLASS that change between its releases.
  if(found_version MATCHES "^4\\.2\\.")
    set(LOSSOPS_CUTLASS_VERSION "${found_version}")
  else()
    set(LOSSOPS_WHY_NO_CUTLASS "the headers of CUTLASS 4.2 were not found")
    lossops_warn("on Hopper GPUs the linear losses will be slower than they could be, as "
      "${LOSSOPS_WHY_NO_CUTLASS}. Run `pip install --no-deps -r requirements/cutlass.txt` or set "
      "CUTLASS_ROOT, and build again, or do without them with -DLOSSOPS_CUTLASS=OFF.")
  endif()
endif()

if(LOSSOPS_CUTLASS_VERSION)
  message(STATUS "lossops: building the tuned path with CUTLASS ${LOSSOPS_CUTLASS_VERSION}")
elseif(LOSSOPS_CUTLASS STREQUAL "ON")
  message(FATAL_ERROR "lossops: LOSSOPS_CUTLASS is ON, but ${LOSSOPS_WHY_NO_CUTLASS}")
else()
  message(STATUS "lossops: the linear losses have the general path only, as ${LOSSOPS_WHY_NO_CUTLASS}")
endif()

# Finds libtorch, for this build and for the installed package.
#
# find_package(Torch) is not used: on a CUDA wheel it fails without a CUDA toolkit, and it rewrites
# the project's CUDA flags.

# Sets `out` to the folder of the package that Python would import, without the cost of importing it.
function(lossops_python_package name out)
  set(python python3)
  if(Python_EXECUTABLE)
    set(python "${Python_EXECUTABLE}")
  endif()
  execute_process(
    COMMAND "${python}" -c
            "import importlib.util as u; print(u.find_spec('${name}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${out} "${folder}" PARENT_SCOPE)
endfunction()

# Sets `out` to the first candidate that holds libtorch, or to nothing.
function(_lossops_first_torch_root out)
  set(${out} "" PARENT_SCOPE)
  foreach(candidate IN LISTS ARGN)
    # Torch_DIR and torch.utils.cmake_prefix_path both point below the root.
    string(REGEX REPLACE "/share/cmake(/Torch)?/?$" "" root "${candidate}")
    if(root AND EXISTS "${root}/lib/libtorch_cpu.so")
      # conda's Python package only links to the real files, and the headers lie beside those.
      file(REAL_PATH "${root}/lib/libtorch_cpu.so" library)
      cmake_path(GET library PARENT_PATH library_dir)
      cmake_path(GET library_dir PARENT_PATH root)
      set(${out} "${root}" PARENT_SCOPE)
      return()
    endif()
  endforeach()
endfunction()

function(_lossops_torch_version root out)
  foreach(header torch/headeronly/version.h torch/csrc/api/include/torch/version.h)
    if(EXISTS "${root}/include/${header}")
      file(STRINGS "${root}/include/${header}" lines
           REGEX "^#define TORCH_VERSION_(MAJOR|MINOR|PATCH) ")
      string(REGEX MATCHALL "[0-9]+" numbers "${lines}")
      list(JOIN numbers "." version)
      set(${out} "${version}" PARENT_SCOPE)
      return()
    endif()
  endforeach()
  message(FATAL_ERROR "lossops: the libtorch in ${root} has no headers")
endfunction()

function(_lossops_add_torch_target root)
  add_library(lossops::torch INTERFACE IMPORTED GLOBAL)
  target_include_directories(lossops::torch
    INTERFACE "${root}/include" "${root}/include/torch/csrc/api/include")
  target_compile_features(lossops::torch INTERFACE cxx_std_20)
  # No symbol of libtorch.so is ever named, but loading it is what registers the CUDA back end.
  target_link_libraries(lossops::torch INTERFACE
    "-Wl,--push-state,--no-as-needed" "${root}/lib/libtorch.so" "-Wl,--pop-state"
    "${root}/lib/libtorch_cpu.so" "${root}/lib/libc10.so")
  # conda's libtorch needs the libstdc++ beside it, which is newer than most system compilers'.
  if(EXISTS "${root}/lib/libstdc++.so.6")
    target_link_libraries(lossops::torch INTERFACE "${root}/lib/libstdc++.so.6")
  endif()
endfunction()

# Defines the target lossops::torch and sets LOSSOPS_TORCH_ROOT and LOSSOPS_TORCH_VERSION, or else
# sets LOSSOPS_TORCH_NOT_FOUND_MESSAGE. It tries a torch that the project has already found, then
# CMAKE_PREFIX_PATH, then Python's torch, then the folders given as arguments.
function(lossops_find_torch)
  string(REPLACE ":" ";" environment_prefixes "$ENV{CMAKE_PREFIX_PATH}")
  _lossops_first_torch_root(root
    ${TORCH_INSTALL_PREFIX} ${Torch_DIR} ${CMAKE_PREFIX_PATH} ${environment_prefixes})
  if(NOT root)
    lossops_python_package(torch python_torch)
    _lossops_first_torch_root(root ${python_torch} ${ARGN})
  endif()
  if(NOT root)
    set(LOSSOPS_TORCH_NOT_FOUND_MESSAGE
        "lossops needs torch. Install it for the python3 on the path, name another Python with \
-DPython_EXECUTABLE=..., or name a libtorch with -DCMAKE_PREFIX_PATH=..." PARENT_SCOPE)
    return()
  endif()
  if(NOT TARGET lossops::torch)
    _lossops_add_torch_target("${root}")
  endif()
  _lossops_torch_version("${root}" version)
  set(LOSSOPS_TORCH_ROOT "${root}" PARENT_SCOPE)
  set(LOSSOPS_TORCH_VERSION "${version}" PARENT_SCOPE)
endfunction()

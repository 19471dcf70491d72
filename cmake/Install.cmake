# The library, its headers and its CMake package. A wheel holds the same tree in its package folder.
include(CMakePackageConfigHelpers)

set(package_dir lib/cmake/lossops)
set(library_dir lib)
string(REGEX MATCH "^[0-9]+\\.[0-9]+" torch_minor "${LOSSOPS_TORCH_VERSION}")
set(fallback_torch_root "\${CMAKE_CURRENT_LIST_DIR}/../../../../torch")
if(LOSSOPS_PREBUILT)
  # Builds for several versions of torch are installed into one prefix, and then given their
  # search paths by scripts/build_wheel.py.
  set(library_dir lib/torch-${torch_minor})
  install(TARGETS lossops_kernels EXPORT lossopsTargets LIBRARY DESTINATION lib)
elseif(SKBUILD)
  set_target_properties(lossops PROPERTIES INSTALL_RPATH "$ORIGIN/../../torch/lib")
else()
  set_target_properties(lossops PROPERTIES INSTALL_RPATH "${LOSSOPS_TORCH_ROOT}/lib")
  set(fallback_torch_root "${LOSSOPS_TORCH_ROOT}")
endif()

# Otherwise CMake pads the path with an empty entry, which means the working directory.
set_target_properties(${libraries} PROPERTIES BUILD_WITH_INSTALL_RPATH ON)

install(TARGETS lossops EXPORT lossopsTargets LIBRARY DESTINATION ${library_dir}
  INCLUDES DESTINATION include)
install(DIRECTORY "${PROJECT_SOURCE_DIR}/cpp_api/include/" DESTINATION include)
install(EXPORT lossopsTargets NAMESPACE lossops:: DESTINATION ${package_dir}/torch-${torch_minor})

configure_file("${CMAKE_CURRENT_LIST_DIR}/lossopsConfig.cmake.in" package/lossopsConfig.cmake @ONLY)
write_basic_package_version_file("${PROJECT_BINARY_DIR}/package/lossopsConfigVersion.cmake"
  COMPATIBILITY SameMinorVersion)
install(DIRECTORY "${PROJECT_BINARY_DIR}/package/" DESTINATION ${package_dir})
install(FILES "${CMAKE_CURRENT_LIST_DIR}/LossopsTorch.cmake" DESTINATION ${package_dir})

# liblossops.so. Sources are found by their place in the tree, so a new loss needs no edit here.
set(ops "${PROJECT_SOURCE_DIR}/ops")

# Host code: the only files that see torch's headers.
file(GLOB dispatch_sources CONFIGURE_DEPENDS "${ops}/dispatch/*.cpp" "${ops}/startup/build_info.cpp")
file(GLOB family_sources CONFIGURE_DEPENDS "${ops}/families/*/host.cpp"
  "${ops}/detection/shared/host.cpp" "${ops}/detection/shared/mistakes.cpp"
  "${PROJECT_SOURCE_DIR}/cpp_api/src/*.cpp")
file(GLOB_RECURSE operator_sources CONFIGURE_DEPENDS "${ops}/op.cpp")
add_library(lossops_host OBJECT ${dispatch_sources} ${family_sources} ${operator_sources}
  "${ops}/startup/torch_version_check.cpp")
configure_file("${CMAKE_CURRENT_LIST_DIR}/build_config.h.in" generated/lossops_build_config.h)
target_include_directories(lossops_host PRIVATE
  "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/cpp_api/include" "${PROJECT_BINARY_DIR}/generated")
target_precompile_headers(lossops_host PRIVATE "${ops}/dispatch/pch.h")
target_link_libraries(lossops_host PRIVATE lossops::torch)
# Even precompiled, torch's headers cost each file seconds, so they are built in three lots.
# That is why each op.cpp has a namespace of its own.
set_target_properties(lossops_host PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP
  UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
foreach(group dispatch family operator)
  set_source_files_properties(${${group}_sources} PROPERTIES UNITY_GROUP ${group})
endforeach()

add_library(lossops SHARED $<TARGET_OBJECTS:lossops_host>)
add_library(lossops::lossops ALIAS lossops)
set_target_properties(lossops PROPERTIES LINKER_LANGUAGE CXX)
target_include_directories(lossops INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/cpp_api/include>")
target_link_libraries(lossops PUBLIC lossops::torch PRIVATE ${CMAKE_DL_LIBS})
# A program that only loads a saved model names no symbol of ours, and --as-needed would drop us.
target_link_options(lossops INTERFACE
  "LINKER:--push-state,--no-as-needed,$<TARGET_FILE:lossops::lossops>,--pop-state")
target_link_options(lossops PRIVATE "LINKER:--no-undefined")

# The kernels go into the same library, except in the prebuilt wheel.
set(kernel_library lossops)
if(LOSSOPS_PREBUILT)
  set(kernel_library lossops_kernels)
  add_library(lossops_kernels SHARED)
  target_link_libraries(lossops PRIVATE lossops_kernels)
  # The kernels call back for threads, streams and errors, so each library exports to the other.
  # Both have copies of the inline functions, and each keeps to its own.
  target_link_options(lossops_kernels PRIVATE "LINKER:-Bsymbolic" "LINKER:-z,now")
  target_link_options(lossops PRIVATE "LINKER:-Bsymbolic")
  set_target_properties(lossops_kernels PROPERTIES LINKER_LANGUAGE CXX)
endif()
set(libraries lossops ${kernel_library})
list(REMOVE_DUPLICATES libraries)
set(exports "${CMAKE_CURRENT_LIST_DIR}/exports.map")
set_property(TARGET ${libraries} APPEND PROPERTY LINK_OPTIONS "LINKER:--version-script=${exports}")
set_property(TARGET ${libraries} APPEND PROPERTY LINK_DEPENDS "${exports}")

# Every back end compiles each kernels.cpp. A cpu.cpp or a cuda.cu is for one kind of device.
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" "${ops}/kernels.cpp")

# CPU kernels, once for each instruction set. The linker keeps the first copy of an inline function
# that it meets, so the portable objects come first.
file(GLOB_RECURSE cpu_sources CONFIGURE_DEPENDS "${ops}/cpu/*.cpp" "${ops}/cpu.cpp")
set(LOSSOPS_ISAS portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  list(APPEND LOSSOPS_ISAS avx2 avx512)
  target_compile_definitions(lossops_host PRIVATE LOSSOPS_X86_KERNELS)
endif()
set(portable_flags "")
set(avx2_flags -mavx2 -mfma -mf16c)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
# GCC copies a struct of vectors 16 bytes at a time, and a load of the whole vector then stalls.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 12)
  list(APPEND avx2_flags -mmove-max=256 -mstore-max=256)
  list(APPEND avx512_flags -mmove-max=512 -mstore-max=512)
endif()
# By default GCC finds a struct of three such vectors too large for registers, and copies it through
# the stack in the innermost loops.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  list(APPEND avx512_flags --param=sra-max-scalarization-size-Ospeed=1024)
endif()
foreach(isa IN LISTS LOSSOPS_ISAS)
  add_library(lossops_${isa} OBJECT ${cpu_sources} ${kernel_sources})
  target_include_directories(lossops_${isa} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_compile_definitions(lossops_${isa} PRIVATE LOSSOPS_ISA=${isa})
  # Optimised in every build type: at -O0, shared inline functions are emitted with wide instructions.
  target_compile_options(lossops_${isa} PRIVATE
    -O2 -fno-math-errno -fno-trapping-math -Wno-psabi ${${isa}_flags})
  target_sources(${kernel_library} PRIVATE $<TARGET_OBJECTS:lossops_${isa}>)
endforeach()

if(LOSSOPS_WITH_CUDA)
  file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS "${ops}/*.cu")
  file(GLOB hopper_sources CONFIGURE_DEPENDS
    "${ops}/families/linear/hopper/*.cu" "${ops}/mining/hopper/*.cu")
  list(REMOVE_ITEM cuda_sources ${hopper_sources})
  set(cuda_flags
    --expt-relaxed-constexpr --extended-lambda -UNDEBUG -Xfatbin=-compress-all -Xcompiler=-Wall,-Wextra)

  # Ninja starts targets in this order, and the products would keep one core busy long after the rest.
  if(LOSSOPS_CUTLASS_VERSION)
    # nvcc takes longer over CUTLASS's templates than over a product, so all files that hold
    # products, which have such a name, are compiled as one.
    set(product_includes ${hopper_sources})
    list(FILTER product_includes INCLUDE REGEX "_products\\.cu$")
    list(REMOVE_ITEM hopper_sources ${product_includes})
    string(REPLACE "${ops}" "ops" product_includes "${product_includes}")
    list(TRANSFORM product_includes REPLACE "(.+)" "#include \"\\1\"")
    list(JOIN product_includes "\n" product_includes)
    set(products "${PROJECT_BINARY_DIR}/ops/products.cu")
    file(CONFIGURE OUTPUT "${products}" CONTENT "${product_includes}\n")
    add_library(lossops_hopper OBJECT "${products}" ${hopper_sources})
    target_include_directories(lossops_hopper PRIVATE "${PROJECT_SOURCE_DIR}")
    target_include_directories(lossops_hopper SYSTEM PRIVATE "${LOSSOPS_CUTLASS_INCLUDE}")
    set_target_properties(lossops_hopper PROPERTIES CUDA_ARCHITECTURES 90a-real)
    target_compile_options(lossops_hopper PRIVATE ${cuda_flags})
    # With CUTLASS's assertions, ptxas makes each wgmma wait for the one before.
    set_source_files_properties("${products}" PROPERTIES COMPILE_OPTIONS -DNDEBUG)
  endif()

  # CMake gives a file one language, so nvcc gets each kernels.cpp through a file that includes it.
  foreach(source IN LISTS kernel_sources)
    file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/${source}.cu" CONTENT "#include \"${source}\"\n")
    list(APPEND cuda_sources "${PROJECT_BINARY_DIR}/${source}.cu")
  endforeach()
  add_library(lossops_cuda OBJECT ${cuda_sources})
  target_include_directories(lossops_cuda PRIVATE "${PROJECT_SOURCE_DIR}")
  target_compile_options(lossops_cuda PRIVATE ${cuda_flags})
  if(LOSSOPS_CUDA_ARCHITECTURES MATCHES "^75-real;80((;[0-9]+-real)+)$")
    # The kernels use nothing newer than 8.0, so its PTX also gives the later machine code. That spares
    # nvcc's slowest stage a run for each.
    string(REGEX REPLACE ";([0-9]+)-real" ",sm_\\1" later "${CMAKE_MATCH_1}")
    set_target_properties(lossops_cuda PROPERTIES CUDA_ARCHITECTURES 75-real)
    target_compile_options(lossops_cuda PRIVATE
      "--generate-code=arch=compute_80,code=[sm_80${later},compute_80]")
  else()
    set_target_properties(lossops_cuda PROPERTIES CUDA_ARCHITECTURES "${LOSSOPS_CUDA_ARCHITECTURES}")
  endif()
  target_sources(${kernel_library} PRIVATE $<TARGET_OBJECTS:lossops_cuda>)
  if(LOSSOPS_CUTLASS_VERSION)
    target_sources(${kernel_library} PRIVATE $<TARGET_OBJECTS:lossops_hopper>)
    target_compile_definitions(lossops_host PRIVATE LOSSOPS_WITH_CUTLASS)
  endif()

  # These objects stand apart because tests/cpp/simulated_gpu.cpp replaces them.
  add_library(lossops_cuda_runtime OBJECT "${ops}/dispatch/cuda/runtime.cpp")
  target_include_directories(lossops_cuda_runtime PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(lossops_cuda_runtime PRIVATE lossops::torch CUDA::toolkit)
  target_sources(lossops PRIVATE $<TARGET_OBJECTS:lossops_cuda_runtime>)

  target_sources(lossops_host PRIVATE "${ops}/dispatch/cuda/errors.cpp")
  target_compile_definitions(lossops_host PRIVATE LOSSOPS_WITH_CUDA)
  target_link_libraries(lossops_host PRIVATE CUDA::toolkit)
  target_link_libraries(lossops PRIVATE "${LOSSOPS_TORCH_ROOT}/lib/libc10_cuda.so")
  # With a static runtime the library needs nothing but torch where it is deployed.
  foreach(library IN LISTS libraries)
    target_link_libraries(${library} PRIVATE CUDA::cudart_static)
  endforeach()
endif()

# See Note [Loading under another torch] in ops/startup/torch_version_check.cpp.
if(NOT CMAKE_CROSSCOMPILING)
  add_executable(lossops_weaken_torch_imports "${CMAKE_CURRENT_LIST_DIR}/weaken_torch_imports.cpp")
  target_include_directories(lossops_weaken_torch_imports PRIVATE "${PROJECT_SOURCE_DIR}")
  add_dependencies(lossops lossops_weaken_torch_imports)
  add_custom_command(TARGET lossops POST_BUILD
    COMMAND lossops_weaken_torch_imports $<TARGET_FILE:lossops> VERBATIM)
endif()

# Builds as part of lossops, or on its own against an installed lossops.
cmake_minimum_required(VERSION 3.24)
project(lossops_examples LANGUAGES CXX)

if(NOT TARGET lossops::lossops)
  find_package(lossops REQUIRED)
endif()

foreach(program train run_aoti)
  add_executable(lossops_${program} ${program}.cpp)
  target_link_libraries(lossops_${program} PRIVATE lossops::lossops)
endforeach()

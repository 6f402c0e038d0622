cmake_minimum_required(VERSION 3.18...3.31)
project(wingrad LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

# The float kernels' constants come from the exact Cook-Toom generator, and from nowhere else.
set(transforms ${CMAKE_CURRENT_BINARY_DIR}/winograd_transforms.h)
add_custom_command(
  OUTPUT ${transforms}
  COMMAND Python::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/csrc/generate_transforms.py ${transforms}
  DEPENDS csrc/generate_transforms.py src/wingrad/winograd/codegen.py
          src/wingrad/winograd/cook_toom.py src/wingrad/winograd/locality.py
          src/wingrad/winograd/tiles.py)
add_custom_target(transforms DEPENDS ${transforms})

file(GLOB shared_sources CONFIGURE_DEPENDS csrc/bindings/*.cpp csrc/runtime/*.cpp)
file(GLOB kernel_sources CONFIGURE_DEPENDS csrc/kernels/*.cpp)

# A kernel is listed in the table by being defined.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernel_sources})
foreach(source IN LISTS kernel_sources)
  file(STRINGS ${source} definitions REGEX "^WG_KERNEL")
  string(REGEX MATCHALL "WG_KERNEL\\([a-z_0-9]+\\)" definitions "${definitions}")
  string(APPEND kernel_list ${definitions})
endforeach()
file(GENERATE OUTPUT kernel_list.h CONTENT "${kernel_list}\n")

nanobind_add_module(_native NOMINSIZE NOSTRIP ${shared_sources})
add_dependencies(_native transforms)
target_include_directories(_native PRIVATE csrc ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(_native PRIVATE Threads::Threads)

# One build of the kernels, in the namespace wingrad::<name>.
function(add_instruction_set name)
  add_library(${name} OBJECT ${kernel_sources})
  add_dependencies(${name} transforms)
  target_include_directories(${name} PRIVATE csrc ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_definitions(${name} PRIVATE WG_ISA=${name})
  target_compile_options(${name} PRIVATE -Wall -Wno-psabi -ffp-contract=fast ${ARGN})
  target_link_libraries(_native PRIVATE ${name})
endfunction()

# On x86, GCC leaves independent chains of instructions one after another unless it is asked.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set_source_files_properties(csrc/kernels/functions.cpp PROPERTIES
    COMPILE_OPTIONS "-fschedule-insns;-fsched-pressure")
endif()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(sse2)
  add_instruction_set(avx2 -mavx2 -mfma)
  add_instruction_set(avx512 -mavx512f -mavx512dq -mavx512vl -mavx512bw -mfma)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_instruction_set(neon)
else()
  message(FATAL_ERROR "Wingrad runs on x86-64 and 64-bit Arm, not on ${CMAKE_SYSTEM_PROCESSOR}")
endif()

install(TARGETS _native LIBRARY DESTINATION wingrad/backends/cpu)

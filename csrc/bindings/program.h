#pragma once

#include <nanobind/nanobind.h>

#include "runtime/program.h"

namespace wingrad {

namespace nb = nanobind;

void bind_program(nb::module_& module);

}  // namespace wingrad

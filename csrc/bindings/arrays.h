// From NumPy arrays to the kernels' views. Every size and stride that a kernel relies on is checked
// in bindings/, so that no call from Python can reach memory outside its arguments.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>

#include <cstdint>
#include <stdexcept>

#include "kernels.h"
#include "runtime/instruction_sets.h"

namespace wingrad {

namespace nb = nanobind;
using namespace nb::literals;

template <class Number, class... Constraints>
using Array = nb::ndarray<Number, nb::device::cpu, Constraints...>;
using Readable = Array<const float, nb::ndim<4>>;  // logically NCHW
using Writable = Array<float, nb::ndim<4>>;
using Vector = Array<const float, nb::ndim<1>, nb::c_contig>;
using WritableVector = Array<float, nb::ndim<1>, nb::c_contig>;
using Matrix = Array<const float, nb::ndim<2>, nb::c_contig>;
using WritableMatrix = Array<float, nb::ndim<2>, nb::c_contig>;

using WindowArgument = std::array<std::array<Index, 2>, 4>;  // kernel, stride, padding, dilation
using ActivationArgument = std::tuple<Unary, double, double>;

inline void require(bool condition, const char* rule) {
  if (!condition) throw std::invalid_argument(rule);
}

template <class Given>
auto* data_of(const Given& array) {
  require(reinterpret_cast<std::uintptr_t>(array.data()) % sizeof(*array.data()) == 0,
          "an array must be aligned");
  return array.data();
}

template <class Float>
Strided<Float> strided(const Array<Float, nb::ndim<4>>& array) {
  require(array.size() > 0, "an array must not be empty");
  Strided<Float> view{data_of(array), {}, {}};
  for (int axis = 0; axis < 4; ++axis) {
    view.shape[axis] = Index(array.shape(axis));
    view.stride[axis] = Index(array.stride(axis));
    require(view.shape[axis] <= INT32_MAX, "a dimension must be below 2^31");
  }
  return view;
}

template <class Float>
bool is_contiguous_along(const Strided<Float>& view, int axis) {
  return view.stride[axis] == 1 || view.shape[axis] == 1;
}

// The dimensions are batch, channels, height and width, unless `axes` names another order.
template <class Float>
Images<Float> images(const Array<Float, nb::ndim<4>>& array,
                     std::array<int, 4> axes = {0, 1, 2, 3}) {
  const Strided<Float> view = strided(array);
  const auto [n, c, y, x] = axes;
  require(is_contiguous_along(view, c), "channels must be adjacent in memory");
  return {view.data,     view.shape[n],  view.shape[y],  view.shape[x],
          view.shape[c], view.stride[n], view.stride[y], view.stride[x]};
}

template <class A, class B>
bool same_shape(const Images<A>& a, const Images<B>& b) {
  return a.batch == b.batch && a.height == b.height && a.width == b.width &&
         a.channels == b.channels;
}

inline Window window_of(const WindowArgument& given) {
  for (std::size_t field = 0; field < given.size(); ++field)
    for (const Index value : given[field])
      require(value <= INT32_MAX / 2 && value >= (field == 2 ? INT32_MIN / 2 : 1),
              "the window is out of range");
  const auto pair = [&](int field) { return Pair{given[field][0], given[field][1]}; };
  return {pair(0), pair(1), pair(2), pair(3)};
}

inline Activation activation_of(const std::optional<ActivationArgument>& given) {
  if (!given) return {Unary::identity, 0, 0};
  return {std::get<0>(*given), float(std::get<1>(*given)), float(std::get<2>(*given))};
}

template <class Given>
auto* data_of(const Given& array, Index size) {
  require(Index(array.size()) == size, "an array has the wrong size");
  return data_of(array);
}

template <class Given>
auto* data_of(const std::optional<Given>& array, Index size) {
  return array ? data_of(*array, size) : nullptr;
}

inline PartialSums partial_sums(const Array<double, nb::ndim<2>, nb::c_contig>& array, Index size) {
  require(array.shape(0) > 0 && Index(array.shape(1)) == size,
          "the partial sums have the wrong shape");
  return {data_of(array), Index(array.shape(0))};
}

// Registers a function that runs without the GIL and takes arrays only as they are, never a copy.
template <class Function, class... Names>
void define(nb::module_& module, const char* name, Function function, Names... names) {
  module.def(name, +function, nb::call_guard<nb::gil_scoped_release>(),
             nb::arg(names).noconvert()...);
}

void bind_products(nb::module_& module);
void bind_passes(nb::module_& module);

}  // namespace wingrad

// Bindings of the kernels that make one pass over memory.
#include <nanobind/stl/vector.h>

#include "bindings/arrays.h"

namespace wingrad {
namespace {

using Sums = Array<double, nb::ndim<2>, nb::c_contig>;
using Indices = Array<const std::int64_t, nb::ndim<1>, nb::c_contig>;
using Coefficients = Array<const double, nb::ndim<1>, nb::c_contig>;

using Pixels = Array<const float, nb::ndim<2>>;  // with any distance between the rows
using WritablePixels = Array<float, nb::ndim<2>>;

template <class Given>
Rows rows_of(const Given& matrix) {
  require(matrix.size() > 0, "an array must not be empty");
  require(matrix.stride(1) == 1 || matrix.shape(1) == 1, "channels must be adjacent in memory");
  return {data_of(matrix), Index(matrix.shape(0)), Index(matrix.shape(1)), Index(matrix.stride(0))};
}

template <class Given>
Rows rows_like(const Rows& model, const Given& matrix) {
  const Rows rows = rows_of(matrix);
  require(rows.rows == model.rows && rows.channels == model.channels, "the shapes differ");
  return rows;
}

template <class A, class B>
void check_pooled(const Images<A>& x, const Images<B>& y) {
  require(x.batch == y.batch && x.channels == y.channels, "the batch sizes or the channels differ");
}

// `arrays` is the parameter, its gradient and the states; `updated` the parameter and the states.
OptimizerStep step_of(const Coefficients& coefficients, Index count,
                      const std::vector<Vector>& arrays,
                      const std::vector<WritableVector>& updated) {
  require(!updated.empty() && updated.size() <= 3 && arrays.size() == updated.size() + 1,
          "the arrays do not pair up");
  const Index size = Index(arrays[0].size());
  OptimizerStep step{size,
                     data_of(coefficients, count),
                     data_of(arrays[0]),
                     data_of(arrays[1], size),
                     {},
                     data_of(updated[0], size),
                     {}};
  for (std::size_t i = 1; i < updated.size(); ++i) {
    step.state[i - 1] = data_of(arrays[i + 1], size);
    step.new_state[i - 1] = data_of(updated[i], size);
  }
  return step;
}

void bind_elementwise(nb::module_& module) {
  define(
      module, "copy",
      [](const Readable& source, const Writable& target) {
        const auto from = strided(source);
        const auto to = strided(target);
        require(std::equal(from.shape, from.shape + 4, to.shape), "the shapes differ");
        require(is_contiguous_along(to, 3), "the target's last dimension must be contiguous");
        active_kernels().copy(from, to);
      },
      "source", "target");

  define(
      module, "gather_patches",
      [](const Readable& input, const Writable& output, const WindowArgument& given) {
        const auto x = strided(input);
        const Output y = images(output);
        const Window window = window_of(given);
        const Index taps = window.kernel.y * window.kernel.x;
        require(y.batch == x.shape[0] && y.channels % taps == 0 && y.channels / taps == x.shape[1],
                "the batch sizes or the channels do not fit");
        active_kernels().gather_patches(x, y, window);
      },
      "x", "y", "window");

  define(
      module, "add_rows",
      [](const Matrix& given, const Indices& indices, const WritableMatrix& table) {
        const Rows values = rows_of(given);
        const Index height = Index(table.shape(0));
        const std::int64_t* rows = data_of(indices, values.rows);
        require(Index(table.shape(1)) == values.channels, "the rows' lengths differ");
        for (Index i = 0; i < values.rows; ++i)
          require(rows[i] >= 0 && rows[i] < height, "there is no such row");
        active_kernels().add_rows(values, rows, data_of(table), height);
      },
      "values", "rows", "table");

  define(
      module, "activate",
      [](const Vector& x, const WritableVector& y, const ActivationArgument& activation) {
        const Index size = Index(x.size());
        active_kernels().activate(data_of(x), data_of(y, size), size, activation_of(activation));
      },
      "x", "y", "activation");

  define(
      module, "activation_gradient",
      [](const Vector& grad, const Vector& kept, const WritableVector& y,
         const ActivationArgument& activation) {
        const Index size = Index(grad.size());
        active_kernels().activation_gradient(data_of(grad), data_of(kept, size), data_of(y, size),
                                             size, activation_of(activation));
      },
      "grad", "kept", "y", "activation");

  define(
      module, "combine",
      [](const Vector& a, const Vector& b, const WritableVector& y, Binary function) {
        const Index size = Index(a.size());
        require(b.size() > 0, "an array must not be empty");
        active_kernels().combine(data_of(a), data_of(b), data_of(y, size), size, Index(b.size()),
                                 function);
      },
      "a", "b", "y", "function");

  define(
      module, "softmax",
      [](const Matrix& x, const WritableMatrix& y, bool logarithm) {
        active_kernels().softmax(rows_of(x), data_of(y, Index(x.size())), logarithm);
      },
      "x", "y", "logarithm");

  define(
      module, "layer_norm",
      [](const Matrix& given, const Vector& weight, const Vector& bias, double eps,
         const WritableMatrix& y) {
        const Rows x = rows_of(given);
        active_kernels().layer_norm(x, data_of(weight, x.channels), data_of(bias, x.channels), eps,
                                    data_of(y, Index(given.size())));
      },
      "x", "weight", "bias", "eps", "y");

  define(
      module, "sgd_update",
      [](const Coefficients& coefficients, const std::vector<Vector>& arrays,
         const std::vector<WritableVector>& updated, bool nesterov) {
        active_kernels().sgd_update(step_of(coefficients, 4, arrays, updated), nesterov);
      },
      "coefficients", "arrays", "updated", "nesterov");

  define(
      module, "adam_update",
      [](const Coefficients& coefficients, const std::vector<Vector>& arrays,
         const std::vector<WritableVector>& updated) {
        require(updated.size() == 3, "Adam has two states");
        active_kernels().adam_update(step_of(coefficients, 7, arrays, updated));
      },
      "coefficients", "arrays", "updated");
}

void bind_channels(nb::module_& module) {
  define(
      module, "channel_moments",
      [](const Pixels& given, const Sums& sums) {
        const Rows x = rows_of(given);
        active_kernels().channel_moments(x, partial_sums(sums, 2 * x.channels));
      },
      "x", "partial_sums");

  define(
      module, "channel_sums",
      [](const Pixels& given, const std::optional<Pixels>& x, const std::optional<Vector>& center,
         const Sums& sums) {
        const Rows grad = rows_of(given);
        require(x.has_value() == center.has_value(), "x and center come together");
        active_kernels().channel_sums(grad, x ? rows_like(grad, *x) : Rows{},
                                      data_of(center, grad.channels),
                                      partial_sums(sums, 2 * grad.channels));
      },
      "grad", "x", "center", "partial_sums");

  define(
      module, "channel_affine",
      [](const Pixels& given, const Vector& center, const Vector& scale, const Vector& shift,
         const std::optional<Pixels>& addend, const std::optional<Vector>& factor,
         const std::optional<ActivationArgument>& activation, const WritablePixels& y) {
        const Rows x = rows_of(given);
        const Index channels = x.channels;
        require(addend || !factor, "a factor needs an addend");
        active_kernels().channel_affine(
            {x, addend ? rows_like(x, *addend) : Rows{}, data_of(center, channels),
             data_of(scale, channels), data_of(shift, channels), data_of(factor, channels),
             activation_of(activation), data_of(y), rows_like(x, y).stride});
      },
      "x", "center", "scale", "shift", "addend", "factor", "activation", "y");
}

void bind_pooling(nb::module_& module) {
  define(
      module, "max_pool",
      [](const Readable& input, const Writable& output, const WindowArgument& window) {
        const Input x = images(input);
        const Output y = images(output);
        check_pooled(x, y);
        active_kernels().max_pool(x, y, window_of(window));
      },
      "x", "y", "window");

  define(
      module, "max_pool_gradient",
      [](const Readable& output_grad, const Readable& input, const Writable& input_grad,
         const WindowArgument& window) {
        const Input y_grad = images(output_grad), x = images(input);
        const Output x_grad = images(input_grad);
        check_pooled(x, y_grad);
        require(same_shape(x, x_grad), "the gradient must have the input's shape");
        active_kernels().max_pool_gradient(y_grad, x, x_grad, window_of(window));
      },
      "y_grad", "x", "x_grad", "window");

  define(
      module, "average_pool",
      [](const Readable& input, const Writable& output, const WindowArgument& window,
         const Vector& rows, const Vector& columns) {
        const Input x = images(input);
        const Output y = images(output);
        check_pooled(x, y);
        active_kernels().average_pool(x, y, window_of(window),
                                      {data_of(rows, y.height), data_of(columns, y.width)});
      },
      "x", "y", "window", "row_divisors", "column_divisors");

  define(
      module, "average_pool_gradient",
      [](const Readable& output_grad, const Writable& input_grad, const WindowArgument& window,
         const Vector& rows, const Vector& columns) {
        const Input y_grad = images(output_grad);
        const Output x_grad = images(input_grad);
        check_pooled(x_grad, y_grad);
        active_kernels().average_pool_gradient(
            y_grad, x_grad, window_of(window),
            {data_of(rows, y_grad.height), data_of(columns, y_grad.width)});
      },
      "y_grad", "x_grad", "window", "row_divisors", "column_divisors");
}

}  // namespace

void bind_passes(nb::module_& module) {
  bind_elementwise(module);
  bind_channels(module);
  bind_pooling(module);
}

}  // namespace wingrad

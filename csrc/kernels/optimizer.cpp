// The optimisers' updates, each in one pass. ops/optimizer.py has the same formulas in NumPy.
#include "kernels/common.h"

namespace wingrad::WG_ISA {
namespace {

struct OptimizerStep {
  Index size;
  const double* coefficients;  // as in ops/optimizer.py
  const float *parameter, *grad, *state[2] = {};
  float *new_parameter, *new_state[2] = {};

  OptimizerStep(Arguments& arguments, Index coefficient_count, Index states) {
    coefficients =
        static_cast<double*>(arguments.operand().adjacent(Type::float64_, coefficient_count));
    const View first = arguments.operand();
    parameter = first.floats(size = first.size);
    grad = arguments.floats(size);
    for (Index i = 0; i < states; ++i) state[i] = arguments.floats(size);
    new_parameter = arguments.result().floats(size);
    for (Index i = 0; i < states; ++i) new_state[i] = arguments.result().floats(size);
  }
};

// Calls update(parameter, gradient, states), which returns the parameter and changes the states.
template <int States, class Update>
void update_all(const OptimizerStep& step, float decay, const Update& update) {
  parallel_ranges(step.size, 2, kLine, [=](Range range) {
    for (Index i = range.begin; i < range.end; i += kLanes) {
      const Index count = range.end - i;
      const Vec parameter = load(step.parameter + i, count);
      Vec grad = load(step.grad + i, count), states[2];
      if (decay != 0) grad += decay * parameter;
      for (int k = 0; k < States; ++k) states[k] = load(step.state[k] + i, count);
      store(step.new_parameter + i, update(parameter, grad, states), count);
      for (int k = 0; k < States; ++k) store(step.new_state[k] + i, states[k], count);
    }
  });
}

}  // namespace

WG_KERNEL(sgd_update) {
  const OptimizerStep step(arguments, 4, arguments.integer(0, 1));
  const bool nesterov = arguments.flag();
  const double* given = step.coefficients;
  const float rate = float(given[0]), momentum = float(given[1]), undamped = float(given[2]),
              decay = float(given[3]);
  if (!step.state[0])
    return update_all<0>(step, decay,
                         [=](Vec parameter, Vec grad, Vec*) { return parameter - rate * grad; });
  update_all<1>(step, decay, [=](Vec parameter, Vec grad, Vec* velocity) {
    *velocity = momentum * *velocity + undamped * grad;
    return parameter - rate * (nesterov ? grad + momentum * *velocity : *velocity);
  });
}

WG_KERNEL(adam_update) {
  const OptimizerStep step(arguments, 7, arguments.integer(2, 2));
  const double* given = step.coefficients;
  const float rate = float(given[0]), beta1 = float(given[1]), beta2 = float(given[2]),
              eps = float(given[3]);
  const float rest1 = float(1 - given[1]), rest2 = float(1 - given[2]);
  const float inverse_correction = float(1 / given[4]), shrink = float(given[6]);
  update_all<2>(step, float(given[5]), [=](Vec parameter, Vec grad, Vec* states) {
    const Vec mean = states[0] = beta1 * states[0] + rest1 * grad;
    const Vec square = states[1] = beta2 * states[1] + rest2 * grad * grad;
    return shrink * parameter - rate * mean / (square_root(square) * inverse_correction + eps);
  });
}

}  // namespace wingrad::WG_ISA

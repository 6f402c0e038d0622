#include "kernels/formula.h"

namespace wingrad::WG_ISA {

// A block of the widest elements, and a line that keeps registers out of each other's cache sets.
constexpr Index kRegisterBytes = 8 * kBlock + 64;

Formula::Formula(Arguments& arguments, const Type* input_types, int inputs)
    : inputs_(inputs), steps_(int(arguments.integer(0, kMostSteps))) {
  for (int value = 0; value < values(); ++value) last_use_[value] = -1;
  for (int input = 0; input < inputs; ++input) types_[input] = input_types[input];
  for (int index = 0; index < steps_; ++index) {
    Step& step = step_[index];
    step.function = functions.items + arguments.integer(0, functions.count - 1);
    for (int i = 0; i < step.function->arity; ++i) {
      const int value = step.operands[i] = int(arguments.integer(0, inputs + index - 1));
      require(types_[value] == step.function->inputs[i], "an operand has the wrong dtype");
      last_use_[value] = index;
    }
    for (float& constant : step.constants) constant = float(arguments.real());
    types_[inputs + index] = step.function->result;
  }
}

// An input has a register of its own, which may serve many blocks. Steps share the others.
void Formula::assign_registers() {
  int free_from[kMostSteps];  // by register, the first step that may write to it
  int shared = 0;
  for (int input = 0; input < inputs_; ++input) register_[input] = input;
  for (int index = 0; index < steps_; ++index) {
    int found = 0;
    while (found < shared && free_from[found] > index) ++found;
    shared = int(max(shared, found + 1));
    free_from[found] = last_use_[inputs_ + index] + 1;
    register_[inputs_ + index] = inputs_ + found;
  }
  registers_ = inputs_ + shared;
}

Evaluator::Evaluator(const Formula& formula)
    : formula_(formula), registers_(registers(formula.registers_ * kRegisterBytes)) {
  for (int value = formula.inputs_; value < formula.values(); ++value) targets_[value] = {};
}

Plane Evaluator::register_of(int value) const {
  return {registers_ + formula_.register_[value] * kRegisterBytes,
          columns_ * size_of(formula_.types_[value])};
}

void Evaluator::gather(int input, Block2d source) {
  if (gathered_[input] == source.data) return;
  gathered_[input] = source.data;
  const Index size = size_of(formula_.types_[input]);
  const Plane own = register_of(input);
  const bool rows_differ = source.row_stride != 0;
  copy_block(source, {own.data, own.stride, size}, rows_differ ? rows_ : 1, columns_, size);
  planes_[input] = {own.data, rows_differ ? own.stride : 0};
}

void Evaluator::evaluate() {
  for (int index = 0; index < formula_.steps_; ++index) {
    const Formula::Step& step = formula_.step_[index];
    const int value = formula_.inputs_ + index;
    Operands operands;
    operands.result = planes_[value] = targets_[value].data ? targets_[value] : register_of(value);
    // Rows without gaps are one long row.
    bool is_flat = operands.result.stride == columns_ * size_of(step.function->result);
    for (int i = 0; i < step.function->arity; ++i) {
      operands.inputs[i] = planes_[step.operands[i]];
      is_flat &= operands.inputs[i].stride == columns_ * size_of(step.function->inputs[i]);
    }
    operands.rows = is_flat ? 1 : rows_;
    operands.columns = is_flat ? rows_ * columns_ : columns_;
    operands.constants = step.constants;
    step.function->apply(operands);
  }
}

}  // namespace wingrad::WG_ISA

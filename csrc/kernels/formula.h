// A run of elementwise functions as one kernel, with no compiler.
//
// The steps are interpreted over blocks that fit L1. Choosing a step's function then costs little
// beside applying it, and no intermediate result reaches memory.
#pragma once

#include "kernels/walk.h"

namespace wingrad::WG_ISA {

extern const List<Function> functions;

constexpr Index kBlock = 1024;  // elements
constexpr int kMostInputs = 16, kMostResults = kMostWalked - kMostInputs, kMostSteps = 48;

// Values are numbered: the inputs first, then the result of each step.
class Formula {
 public:
  // Reads the number of steps, and for each its function, its operands and two constants.
  Formula(Arguments& arguments, const Type* input_types, int inputs);

  int inputs() const { return inputs_; }
  int values() const { return inputs_ + steps_; }
  Type type_of(int value) const { return types_[value]; }
  // Has an Evaluator keep this value to the end.
  void keep(int value) { last_use_[value] = steps_; }
  void assign_registers();

  // Whether it is one function of one input, which needs no Evaluator.
  bool is_unary() const { return inputs_ == 1 && steps_ == 1 && step_[0].function->arity == 1; }
  WG_INLINE void apply_in_place(Plane plane, Index rows, Index columns) const {
    step_[0].function->apply({plane, {plane}, rows, columns, step_[0].constants});
  }

 private:
  friend class Evaluator;

  struct Step {
    const Function* function;
    int operands[3];
    float constants[2];
  };

  const int inputs_, steps_;
  int registers_ = 0;
  Step step_[kMostSteps];
  Type types_[kMostInputs + kMostSteps];
  int last_use_[kMostInputs + kMostSteps], register_[kMostInputs + kMostSteps];
};

// For one thread. A block is loaded, given places for its results, and evaluated.
class Evaluator {
 public:
  explicit Evaluator(const Formula& formula);

  WG_INLINE void begin(Index rows, Index columns) {
    if (rows != rows_ || columns != columns_)
      for (int input = 0; input < formula_.inputs_; ++input) gathered_[input] = nullptr;
    rows_ = rows, columns_ = columns;
  }

  // Reads an input where it lies if its columns are adjacent, and else gathers it.
  WG_INLINE void load(int input, Block2d source) {
    if (source.column_stride != size_of(formula_.types_[input])) return gather(input, source);
    planes_[input] = {source.data, source.row_stride};
  }

  // Has a step write straight to `target`. With null data, it writes to its register.
  WG_INLINE void direct(int value, Plane target) { targets_[value] = target; }

  void evaluate();
  Plane plane(int value) const { return planes_[value]; }

 private:
  Plane register_of(int value) const;
  void gather(int input, Block2d source);

  const Formula& formula_;
  char* const registers_;
  Index rows_ = 0, columns_ = 0;
  const char* gathered_[kMostInputs];  // so that a bias or a scalar is spread only once
  Plane planes_[kMostInputs + kMostSteps], targets_[kMostInputs + kMostSteps];
};

}  // namespace wingrad::WG_ISA

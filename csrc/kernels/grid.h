// How a product of many rows by many panels is cut into tasks.
#pragma once

#include "kernels/microkernel.h"

namespace wingrad::WG_ISA {

// Each task takes one block of rows through one slice of the panels. Cutting rows finer makes the
// threads read the same weights; cutting panels makes them read, or transform, the same inputs.
class Grid {
 public:
  // `copies` independent grids, such as the groups of a convolution, share the threads.
  Grid(Index rows, Index most_rows, Index columns, Index copies = 1, Index row_unit = kRows)
      : rows_(rows), columns_(columns), row_unit_(row_unit), blocks_(ceil_div(rows, most_rows)) {
    const Index threads = thread_count(), panels = ceil_div(columns, kPanel);
    if (blocks_ * copies >= 8 * threads) return;
    const Index wanted = ceil_div(threads, copies);
    if (blocks_ < wanted && columns >= 2 * rows / blocks_ && panels >= 2) {
      slices_ = min(panels, wanted);
      while (panels % slices_ && slices_ < min(panels, 4 * wanted)) ++slices_;
    }
    blocks_ = min(round_up(blocks_, ceil_div(wanted, slices_)), ceil_div(rows, row_unit));
  }

  Index tasks() const { return blocks_ * slices_; }
  Range rows(Index task) const { return share(rows_, blocks_, task % blocks_, row_unit_); }
  Range columns(Index task) const { return share(columns_, slices_, task / blocks_, kPanel); }

 private:
  Index rows_, columns_, row_unit_, blocks_, slices_ = 1;
};

}  // namespace wingrad::WG_ISA

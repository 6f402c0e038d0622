// How the threads of a reduction share their work. See folds.py.
#include "walk.cuh"

// Each output is folded by `depth` threads of a block, in each of gridDim.y blocks.
struct Split {
  Index length, depth;
  Index is_along;  // whether neighbouring threads work on one output, or on neighbouring ones
};

struct Seat {
  int lane, spacing;  // among the output's threads; how far apart in the block those are
  Index output, first, step;

  WG_INLINE explicit Seat(const Split& split) {
    const int depth = split.depth, width = kBlock / depth, thread = threadIdx.x;
    lane = split.is_along ? thread % depth : thread / width;
    spacing = split.is_along ? 1 : width;
    output = Index(blockIdx.x) * width + (split.is_along ? thread / depth : thread % width);
    first = Index(blockIdx.y) * depth + lane;
    step = Index(gridDim.y) * depth;
  }
};

// Lane 0 gets the join of its output's lanes, always in the same order. All threads must call it.
template <class State, class Join>
WG_INLINE State join_lanes(State total, const Seat& seat, int depth, Join join) {
  __shared__ State totals[kBlock];
  for (int half = depth / 2; half; half /= 2) {
    // Each lane hands its total over once, so no place is written after it was read.
    if (seat.lane >= half && seat.lane < 2 * half) totals[threadIdx.x] = total;
    __syncthreads();
    if (seat.lane < half) total = join(total, totals[threadIdx.x + half * seat.spacing]);
  }
  return total;
}

struct Sums {
  double first, second;
};

WG_INLINE Sums operator+(Sums a, Sums b) { return {a.first + b.first, a.second + b.second}; }

WG_INLINE Sums with_square(double x) { return {x, x * x}; }

template <class T>
struct Candidate {
  T value;
  Index place;  // -1 where there is none yet
};

// A NaN beats every number, and of equals the earlier one wins.
template <bool Largest, class T>
WG_INLINE Candidate<T> better(Candidate<T> a, Candidate<T> b) {
  if (a.place < 0 || b.place < 0) return a.place < 0 ? b : a;
  if (is_nan(a.value) != is_nan(b.value)) return is_nan(a.value) ? a : b;
  if (is_nan(a.value) || a.value == b.value) return a.place < b.place ? a : b;
  return (a.value > b.value) == Largest ? a : b;
}

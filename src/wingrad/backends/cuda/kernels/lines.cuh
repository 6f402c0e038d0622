// Loops along one line of an array: searching, sorting and sums of products.
#include "common.cuh"

// An index as an offset. One that is out of range is reported, and stands for the first entry.
template <class T>
WG_INLINE Index checked(T index, Index size, bool from_end, Index axis, int64* fault) {
  const Index at = is_signed<T> && from_end && Index(index) < 0 ? Index(index) + size : index;
  if (at >= 0 && at < size) return at;
  report(fault, index, axis, size);
  return 0;
}

// The first place in [begin, end) at which `holds` fails. It must hold for none after that.
template <class Test>
WG_INLINE Index partition_point(Index begin, Index end, Test holds) {
  while (begin < end) {
    const Index middle = begin + (end - begin) / 2;
    if (holds(middle))
      begin = middle + 1;
    else
      end = middle;
  }
  return begin;
}

// The order of a stable sort, in which NaN is the largest. No two places are equal in it.
template <class T>
struct Order {
  const T* keys;
  Index stride;
  bool is_descending;

  WG_INLINE bool operator()(Index a, Index b) const {
    const auto x = widen(keys[a * stride]), y = widen(keys[b * stride]);
    if (x == y || (is_nan(x) && is_nan(y))) return a < b;
    return (x < y || is_nan(y)) != is_descending;
  }
};

// Each entry finds its own place, so that threads need not wait for each other: first by counting
// within a short run, then by searching the neighbouring run each time that two runs merge.
template <class T>
WG_INLINE void sort_run(Order<T> precedes, Index entry, Index run, Index length, int64* sorted) {
  const Index begin = entry / run * run, end = smaller(begin + run, length);
  Index place = begin;
  for (Index other = begin; other < end; ++other) place += precedes(other, entry);
  sorted[place] = entry;
}

template <class T>
WG_INLINE void merge_runs(Order<T> precedes, Index place, Index run, Index length,
                          const int64* runs, int64* merged) {
  const Index entry = runs[place], own = place / run;
  const Index begin = smaller((own ^ 1) * run, length), end = smaller(begin + run, length);
  const Index passed =
      partition_point(begin, end, [&](Index at) { return precedes(runs[at], entry); }) - begin;
  merged[place - (own & 1) * run + passed] = entry;
}

// One row of a sparse matrix, the entries from `begin` to `end`, times a line.
template <class T>
WG_INLINE Wide<T> sparse_product(const T* line, Index stride, Index begin, Index end,
                                 const int64* columns, const double* weights) {
  Total<T> total = 0;
  for (Index entry = begin; entry < end; ++entry) {
    Total<T> term = widen(line[columns[entry] * stride]);
    if constexpr (is_float<T>) term *= weights[entry];  // integers are only ever copied
    total = entry == begin ? term : total + term;
  }
  return total;
}

// The real or the imaginary part of one frequency of a transform of `length` samples, from a line
// of `terms` (real, imaginary) pairs: the samples, or the transforms of every `terms`th sample.
template <class T>
WG_INLINE double fourier_part(const T* line, Index stride, Index part_stride, Index terms,
                              Index length, Index frequency, bool is_imaginary, bool is_inverse) {
  double total = 0;
  for (Index at = 0, turn = 0; at < terms; ++at, turn = (turn + frequency) % length) {
    double sine, cosine;
    sincospi((is_inverse ? 2.0 : -2.0) * turn / length, &sine, &cosine);
    const double real = widen(line[at * stride]),
                 imaginary = widen(line[at * stride + part_stride]);
    total += is_imaginary ? real * sine + imaginary * cosine : real * cosine - imaginary * sine;
  }
  return is_inverse ? total / terms : total;
}

// Walking several strided arrays of one shape in step. See walks.py.
#include "common.cuh"

template <int Rank, int Arrays>
struct Walk {
  Index count, rank;
  Index sizes[Rank];  // the axis that changes fastest comes first
  Index strides[Arrays][Rank];

  WG_INLINE void locate(Index item, Index (&offsets)[Arrays]) const {
    WG_UNROLL for (int array = 0; array < Arrays; ++array) offsets[array] = 0;
    WG_UNROLL for (int axis = 0; axis < Rank; ++axis) {
      const bool is_last = axis + 1 >= rank;
      const Index at = is_last ? item : take_digit(item, sizes[axis]);
      WG_UNROLL for (int array = 0; array < Arrays; ++array) offsets[array] +=
          at * strides[array][axis];
      if (is_last) break;
    }
  }
};

// Neighbouring elements, which move in one instruction.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T at[N];
};

// The elements are adjacent or, with a stride of 0, all the same one.
template <int N, class T>
WG_INLINE Pack<T, N> load(const T* from, Index stride) {
  if (N == 1 || stride) return *reinterpret_cast<const Pack<T, N>*>(from);
  Pack<T, N> pack;
  WG_UNROLL for (int lane = 0; lane < N; ++lane) pack.at[lane] = *from;
  return pack;
}

template <int N, class T>
WG_INLINE void store(T* to, const Pack<T, N>& pack) {
  *reinterpret_cast<Pack<T, N>*>(to) = pack;
}

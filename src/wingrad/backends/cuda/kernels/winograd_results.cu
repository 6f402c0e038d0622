// Out of the Winograd domain: outputs, with their epilogue, and gradients of weights.
//
// Where a result cannot be trusted, a thread takes the direct sum. That is slow and ordinarily
// rare, and the host need not wait to learn of it.
#include "epilogue.cuh"
#include "tile.cuh"

// Hands each output of a tile to write(y, x, value). The padding of a transposed convolution is no
// term of its sum, and so makes no NaN of a weight.
template <class Write>
WG_INLINE void convolve_tile(const Images<float>& x, const Images<float>& weight, Point padding,
                             bool is_transposed, const Element& corner, Write write) {
  const Index top = corner.at.y - padding.y, left = corner.at.x - padding.x;
  float sums[H::outputs][W::outputs] = {};
  for (Index channel = 0; channel < x.channels; ++channel) {
    float taps[H::taps][W::taps], patch[H::points][W::points];
    for_each_cell<H::taps, W::taps>(
        [&](int i, int j) { taps[i][j] = weight(corner.channel, channel, {0, i, j}); });
    for_each_cell<H::points, W::points>([&](int i, int j) {
      patch[i][j] = x.padded(corner.image, channel, {0, top + i, left + j});
    });
    for_each_cell<H::outputs, W::outputs>([&](int row, int column) {
      float sum = 0;  // short sums round less
      for_each_cell<H::taps, W::taps>([&](int i, int j) {
        if (!is_transposed || x.contains({0, top + row + i, left + column + j}))
          sum += taps[i][j] * patch[row + i][column + j];
      });
      sums[row][column] += sum;
    });
  }
  for_each_cell<H::outputs, W::outputs>([&](int i, int j) { write(i, j, sums[i][j]); });
}

WG_INLINE float direct_gradient(const Images<float>& x, const Images<float>& y, Point padding,
                                const Element& tap) {
  double sum = 0;
  for (Index pixel = 0; pixel < y.pixels() && !is_nan(sum); ++pixel) {
    const Element output = y.element(pixel, tap.image);
    const Point input{0, output.at.y - padding.y + tap.at.y, output.at.x - padding.x + tap.at.x};
    sum += y(output) * x.padded(output.image, tap.channel, input);
  }
  return sum;
}

WG_INLINE void write_output(const Images<float>& y, const Epilogue& finish, const Element& corner,
                            int i, int j, float value) {
  const Element at{corner.image, corner.channel, {0, corner.at.y + i, corner.at.x + j}};
  if (y.contains(at.at)) y(at) = finish(value, at);
}

// Aᵀ M A, but for the tiles that winograd_windows.cu has found doubtful.
WG_KERNEL transform_outputs(Tiles tiles, const bool* doubtful, Images<float> y, Epilogue finish,
                            const float* points) {
  const Index plane = tiles.count * y.channels;
  WG_FOR_EACH(item, plane) {
    if (doubtful[item / y.channels]) continue;
    const Element corner = tiles.corner(item, y.channels);
    transform<H::Output, W::Output>(
        [&](int i, int j) { return points[(i * W::points + j) * plane + item]; },
        [&](int i, int j, float value) { write_output(y, finish, corner, i, j, value); });
  }
}

// A kernel of its own, or its many registers would leave fewer threads for the transform.
WG_KERNEL convolve_doubtful(Tiles tiles, const bool* doubtful, Images<float> y, Epilogue finish,
                            Images<float> x, Images<float> weight, Point padding,
                            Index is_transposed) {
  WG_FOR_EACH(item, tiles.count * y.channels) {
    if (!doubtful[item / y.channels]) continue;
    const Element corner = tiles.corner(item, y.channels);
    convolve_tile(x, weight, padding, is_transposed, corner,
                  [&](int i, int j, float value) { write_output(y, finish, corner, i, j, value); });
  }
}

// Gᵀ S G. A transform spreads a NaN or an infinity over all taps, and may overflow where the sum
// would not.
WG_KERNEL transform_weight_gradients(const float* points, Tiles tiles, Images<float> weight,
                                     Images<float> x, Images<float> y, Point padding) {
  const Index plane = tiles.count * weight.channels;
  WG_FOR_EACH(item, plane) {
    const Element corner = tiles.corner(item, weight.channels);
    const auto tap = [&](int i, int j) { return Element{corner.image, corner.channel, {0, i, j}}; };
    uint32 doubtful = 0;  // a bit for each tap, which keeps the rare path out of this loop
    transform<H::WeightAdjoint, W::WeightAdjoint>(
        [&](int i, int j) { return points[(i * W::points + j) * plane + item]; },
        [&](int i, int j, float value) {
          doubtful |= uint32(!is_finite(value)) << (i * W::taps + j);
          weight(tap(i, j)) = value;
        });
    for (int bit = 0; doubtful; ++bit, doubtful >>= 1) {
      const Element at = tap(bit / W::taps, bit % W::taps);
      if (doubtful & 1) weight(at) = direct_gradient(x, y, padding, at);
    }
  }
}

// Out of the Winograd domain: outputs, with their epilogue, and gradients of weights.
//
// A transform spreads a NaN or an infinity over its tile, and may overflow where the sum would not.
// So a thread computes each result that is not finite again, as the direct sum. That is slow and
// rare, and the host need not wait to learn of it.
#include "epilogue.cuh"
#include "tile.cuh"

// The padding of a transposed convolution is no term of its sum, and so makes no NaN of a weight.
WG_INLINE float direct_output(const Images<float>& x, const Images<float>& weight, Point padding,
                              bool is_transposed, const Element& output) {
  double sum = 0;
  for (Index channel = 0; channel < x.channels && !is_nan(sum); ++channel)
    for (Index i = 0; i < H::taps; ++i)
      for (Index j = 0; j < W::taps; ++j) {
        const Point input{0, output.at.y - padding.y + i, output.at.x - padding.x + j};
        if (is_transposed && !x.contains(input)) continue;
        sum += weight(output.channel, channel, {0, i, j}) * x.padded(output.image, channel, input);
      }
  return sum;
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

// Writes finish(value, element) for each result of the tiles that lies inside `results`.
template <class Down, class Across, class Direct, class Finish>
WG_INLINE void transform_back(const float* points, const Tiles& tiles, const Images<float>& results,
                              Direct direct, Finish finish) {
  const Index plane = tiles.count * results.channels;
  WG_FOR_EACH(item, plane) {
    const Element corner = tiles.corner(item, results.channels);
    const auto element = [&](int y, int x) {
      return Element{corner.image, corner.channel, {0, corner.at.y + y, corner.at.x + x}};
    };
    uint32 doubtful = 0;  // a bit for each result, which keeps the rare path out of this loop
    transform<Down, Across>(
        [&](int y, int x) { return points[(y * W::points + x) * plane + item]; },
        [&](int y, int x, float value) {
          const Element at = element(y, x);
          if (!results.contains(at.at)) return;
          doubtful |= uint32(!is_finite(value)) << (y * Across::to + x);
          results(at) = finish(value, at);
        });
    for (int bit = 0; doubtful; ++bit, doubtful >>= 1) {
      const Element at = element(bit / Across::to, bit % Across::to);
      if (doubtful & 1) results(at) = finish(direct(at), at);
    }
  }
}

// Aᵀ M A
WG_KERNEL transform_outputs(const float* points, Tiles tiles, Images<float> y, Epilogue finish,
                            Images<float> x, Images<float> weight, Point padding,
                            Index is_transposed) {
  const auto direct = [&](const Element& at) {
    return direct_output(x, weight, padding, is_transposed, at);
  };
  transform_back<H::Output, W::Output>(points, tiles, y, direct, finish);
}

// Gᵀ S G
WG_KERNEL transform_weight_gradients(const float* points, Tiles tiles, Images<float> weight,
                                     Images<float> x, Images<float> y, Point padding) {
  const auto direct = [&](const Element& at) { return direct_gradient(x, y, padding, at); };
  const auto unchanged = [](float value, const Element&) { return value; };
  transform_back<H::WeightAdjoint, W::WeightAdjoint>(points, tiles, weight, direct, unchanged);
}

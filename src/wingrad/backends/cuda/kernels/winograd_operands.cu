// Into the Winograd domain: inputs, weights and gradients of outputs.
#include "tile.cuh"

// What lies outside the images, or past the last of them, is zero. `squares`, unless it is null,
// gets the sum of those of each patch and channel.
template <class Down, class Across>
WG_INLINE void transform_patches(const Images<float>& images, Point padding, const Tiles& tiles,
                                 float* points, float* squares = nullptr) {
  const Index plane = tiles.count * images.channels;
  WG_FOR_EACH(item, plane) {
    const Element corner = tiles.corner(item, images.channels);
    const Index top = corner.at.y - padding.y, left = corner.at.x - padding.x;
    const bool exists = corner.image < images.batch;
    float sum = 0;
    transform<Down, Across>(
        [&](int y, int x) {
          const float value =
              exists ? images.padded(corner.image, corner.channel, {0, top + y, left + x}) : 0.f;
          sum += value * value;
          return value;
        },
        [&](int y, int x, float value) { points[(y * W::points + x) * plane + item] = value; });
    if (squares) squares[item] = sum;
  }
}

// Bᵀ d B
WG_KERNEL transform_inputs(Images<float> x, Point padding, Tiles tiles, float* points) {
  transform_patches<H::Input, W::Input>(x, padding, tiles, points);
}

// The same, for the test of the windows.
WG_KERNEL transform_watched_inputs(Images<float> x, Point padding, Tiles tiles, float* points,
                                   float* squares) {
  transform_patches<H::Input, W::Input>(x, padding, tiles, points, squares);
}

// G g Gᵀ
WG_KERNEL transform_weights(Images<float> weight, Point padding, Tiles tiles, float* points) {
  transform_patches<H::Weight, W::Weight>(weight, padding, tiles, points);
}

// A dY Aᵀ
WG_KERNEL transform_gradients(Images<float> y, Point padding, Tiles tiles, float* points) {
  transform_patches<H::OutputAdjoint, W::OutputAdjoint>(y, padding, tiles, points);
}

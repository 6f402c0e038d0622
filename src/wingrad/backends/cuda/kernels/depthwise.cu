// Convolution in which each channel has a kernel of its own.
#include "epilogue.cuh"

WG_KERNEL convolve(Images<T> x, Images<T> weight, Window window, Images<T> y, Epilogue finish) {
  WG_FOR_EACH(item, y.count()) {
    const Element output = y.element(item);
    T sum = 0;
    window.for_each_tap(output.at, [&](Point tap, Point input) {
      sum += weight(output.channel, 0, tap) * x.padded(output.image, output.channel, input);
    });
    y(output) = finish(sum, output);
  }
}

WG_KERNEL transpose(Images<T> y, Images<T> weight, Window window, Images<T> x, Epilogue finish) {
  WG_FOR_EACH(item, x.count()) {
    const Element input = x.element(item);
    T sum = 0;
    window.for_each_reader(input.at, y.size, [&](Point tap, Point output) {
      sum += weight(input.channel, 0, tap) * y(input.image, input.channel, output);
    });
    x(input) = finish(sum, input);
  }
}

// `shares` has an image in the shape of the kernel for each run of `run` pixels of y.
WG_KERNEL weight_gradient(Images<T> x, Images<T> y, Window window, Index run,
                          Images<double> shares) {
  WG_FOR_EACH(item, shares.count()) {
    const Element share = shares.element(item);
    const Index begin = share.image * run, end = smaller(begin + run, y.pixels());
    Element output = y.element(begin, share.channel);
    double sum = 0;
    for (Index pixel = begin; pixel < end; ++pixel) {
      sum += y(output) * x.padded(output.image, share.channel, window.input(output.at, share.at));
      if (++output.at.x == y.size.x) output = y.element(pixel + 1, share.channel);
    }
    shares(share) = sum;
  }
}

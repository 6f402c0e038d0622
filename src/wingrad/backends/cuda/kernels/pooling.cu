// Maximum and average pooling, and their gradients. Takes the definition Number.
#include "images.cuh"

using T = Number;

struct Maximum {
  Wide<T> value;
  Index place;  // -1 in a window of padding alone
};

// As in PyTorch the first maximum wins, or the last NaN.
WG_INLINE Maximum maximum_for(const Element& output, const Images<T>& x, const Window& window) {
  Maximum best{lowest<Wide<T>>(), -1};
  window.for_each_tap(output.at, [&](Point, Point input) {
    if (!x.contains(input)) return;
    const auto value = widen(x(output.image, output.channel, input));
    if (best.place < 0 || value > best.value || is_nan(value)) best = {value, x.place(input)};
  });
  return best;
}

WG_KERNEL maxima(Images<T> x, Window window, Images<T> y) {
  WG_FOR_EACH(item, y.count()) {
    const Element output = y.element(item);
    y(output) = maximum_for(output, x, window).value;
  }
}

WG_KERNEL places_of_maxima(Images<T> x, Window window, Images<int64> places) {
  WG_FOR_EACH(item, places.count()) {
    const Element output = places.element(item);
    places(output) = maximum_for(output, x, window).place;
  }
}

WG_KERNEL maxima_gradient(Images<T> y, Images<int64> places, Window window, Images<T> x) {
  WG_FOR_EACH(item, x.count()) {
    const Element input = x.element(item);
    Wide<T> sum = 0;
    window.for_each_reader(input.at, y.size, [&](Point, Point output) {
      if (places(input.image, input.channel, output) == x.place(input.at))
        sum += widen(y(input.image, input.channel, output));
    });
    x(input) = sum;
  }
}

// `divisors` has one for each place in an image of y.
WG_KERNEL averages(Images<T> x, Window window, const double* divisors, Images<T> y) {
  WG_FOR_EACH(item, y.count()) {
    const Element output = y.element(item);
    double sum = 0;
    window.for_each_tap(output.at, [&](Point, Point input) {
      sum += x.padded(output.image, output.channel, input);
    });
    y(output) = sum / divisors[y.place(output.at)];
  }
}

WG_KERNEL averages_gradient(Images<T> y, Window window, const double* divisors, Images<T> x) {
  WG_FOR_EACH(item, x.count()) {
    const Element input = x.element(item);
    Wide<T> sum = 0;
    window.for_each_reader(input.at, y.size, [&](Point, Point output) {
      sum += widen(y(input.image, input.channel, output)) / Wide<T>(divisors[y.place(output)]);
    });
    x(input) = sum;
  }
}

// The places of the first maxima in windows that cover x as evenly as they can.
WG_KERNEL adaptive_maxima(Images<T> x, Images<int64> places) {
  WG_FOR_EACH(item, places.count()) {
    const Element output = places.element(item);
    const Point o = output.at, n = x.size, m = places.size;
    const Point begin{o.z * n.z / m.z, o.y * n.y / m.y, o.x * n.x / m.x};
    const Point end{((o.z + 1) * n.z + m.z - 1) / m.z, ((o.y + 1) * n.y + m.y - 1) / m.y,
                    ((o.x + 1) * n.x + m.x - 1) / m.x};
    auto best = widen(x(output.image, output.channel, begin));
    Index place = x.place(begin);
    for (Point at = begin; at.z < end.z; ++at.z)
      for (at.y = begin.y; at.y < end.y; ++at.y)
        for (at.x = begin.x; at.x < end.x; ++at.x) {
          const auto value = widen(x(output.image, output.channel, at));
          if (!is_nan(best) && (value > best || is_nan(value))) best = value, place = x.place(at);
        }
    places(output) = place;
  }
}

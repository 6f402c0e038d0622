// Integer depthwise convolution.
//
// A task widens the rows under its pixels to 16 bits, each once. Two taps are then interleaved, so
// that one instruction multiplies both and adds them in 32 bits.
#include "kernels/integer_convolution.h"

namespace wingrad::WG_ISA {
namespace {

using Short = std::uint16_t;

constexpr int kPixels = 4;          // whose sums are in registers together
constexpr Index kStripSums = 2048;  // in a row of a task, which keeps it all in L1

// As x86 has it: from one half of each block of 16 bytes.
template <int Half>
struct Interleave {
  static constexpr Short of(int i) { return i / 8 * 8 + 4 * Half + i % 8 / 2 + i % 2 * kShorts; }
};

// Puts the sums of those two halves back in the order of their channels.
template <int Half>
struct Restore {
  static constexpr Word of(int lane) {
    const int channel = Half * kLanes + lane;
    return channel / 8 * 4 + channel % 4 + channel % 8 / 4 * kLanes;
  }
};

struct Interleaved {
  Shorts halves[2];

  Interleaved() = default;
  WG_INLINE Interleaved(Shorts a, Shorts b)
      : halves{shuffled<Interleave<0>>(a, b), shuffled<Interleave<1>>(a, b)} {}
};

// The packed weights are [tap][channel] in 16 bits, with rows of this length.
constexpr Index packed_row(Index channels) { return round_up(channels, kShorts); }

// Some channels of a rectangle of one image of the result.
class Strip {
 public:
  Strip(const IntegerConvolution& conv, Index n, Range columns, Range channels)
      : conv_(conv),
        window_(conv.window),
        n_(n),
        columns_(columns),
        channels_(channels),
        pitch_(round_up(channels.size(), kShorts)),
        pairs_(ceil_div(window_.kernel.y * window_.kernel.x, 2)),
        slots_((window_.kernel.y - 1) * window_.dilation.y + 1),
        staged_((round_up(columns.size(), kPixels) - 1) * window_.stride.x +
                (window_.kernel.x - 1) * window_.dilation.x + 1) {
    const Index of_sums = round_up(columns.size(), kPixels) * pitch_, of_weights = pairs_ * pitch_;
    const Index of_ring = checked_product(checked_product(slots_, staged_), pitch_) / 2;
    sums_ = reinterpret_cast<Word*>(scratch(of_sums + of_weights + of_ring + 4 * pairs_));
    weights_ = reinterpret_cast<Interleaved*>(sums_ + of_sums);
    ring_ = reinterpret_cast<Short*>(sums_ + of_sums + of_weights);
    taps_ = reinterpret_cast<const Short**>(sums_ + of_sums + of_weights + of_ring);
  }

  void convolve(const Short* packed, Range rows) {
    interleave_weights(packed);
    Index next = 0;  // among the padded input's rows, the first that is not staged yet
    for (Index row = rows.begin; row < rows.end; ++row) {
      const Index top = row * window_.stride.y;
      for (next = max(next, top); next < top + slots_; ++next) stage(next);
      const Short** tap = taps_;
      for (Index y = 0; y < window_.kernel.y; ++y) {
        const Short* line = slot_of(top + y * window_.dilation.y);
        for (Index x = 0; x < window_.kernel.x; ++x)
          *tap++ = line + x * window_.dilation.x * pitch_;
      }
      if (tap < taps_ + 2 * pairs_) *tap = *taps_;  // its weights are zeros
      multiply_row();
      const Index pixel = conv_.pixel_at(n_, row, columns_.begin);
      conv_.y.finish(sums_, pitch_, {pixel, pixel + columns_.size()}, channels_);
    }
  }

 private:
  Short* slot_of(Index padded_row) const { return ring_ + padded_row % slots_ * staged_ * pitch_; }

  void interleave_weights(const Short* packed) {
    const Index taps = window_.kernel.y * window_.kernel.x, stride = packed_row(conv_.y.channels);
    Interleaved* to = weights_;
    for (Index c = channels_.begin; c < channels_.end; c += kShorts) {
      Shorts zeros;
      for (int i = 0; i < kShorts; ++i) zeros[i] = Short(conv_.filter_zeros[c + i]);
      const auto tap = [&](Index i) WG_LAMBDA {
        return i < taps ? read<Shorts>(packed + i * stride + c) - zeros : Shorts{};
      };
      for (Index i = 0; i < taps; i += 2) *to++ = Interleaved(tap(i), tap(i + 1));
    }
  }

  void stage(Index padded_row) const {
    const LevelImages x = conv_.x;
    const Index y = padded_row - window_.padding.y, pitch = pitch_;
    const Index left = columns_.begin * window_.stride.x - window_.padding.x;
    const Range inside = x.contains(y, 0) ? taps_inside(left, staged_, 1, x.width) : Range{};
    const Short zero_point = Short(conv_.zero_point);
    Short* to = slot_of(padded_row);
    const auto clear = [&](Index begin, Index end) WG_LAMBDA {
      for (Index i = begin * pitch; i < end * pitch; i += kShorts) write(to + i, settled(Shorts{}));
    };
    clear(0, inside.begin), clear(inside.end, staged_);
    with_constant<kSumColumns / kShorts>(pitch / kShorts, [&](auto vectors) WG_LAMBDA {
      for (Index column = inside.begin; column < inside.end; ++column) {
        const Byte* from = x.pixel(n_, y, left + column) + channels_.begin;
        for (int c = 0; c < vectors * kShorts; c += kShorts)
          write(to + column * pitch + c, x.shorts(from + c) - zero_point);
      }
    });
  }

  void multiply_row() const {
    const Index pitch = pitch_, pairs = pairs_, step = window_.stride.x * pitch;
    const Index pixels = columns_.size();
    const Short* const* const taps = taps_;
    for (Index c = 0; c < pitch; c += kShorts) {
      const Interleaved* weights = weights_ + c / kShorts * pairs;
      const Word* offsets = conv_.offsets.from(channels_.begin + c);
      const Words start[2] = {read<Words>(offsets), read<Words>(offsets + kLanes)};
      Word* to = sums_ + c;
      for (Index pixel = 0; pixel < pixels; pixel += kPixels) {
        Words sums[kPixels][2]{};
        for (Index pair = 0; pair < pairs; ++pair) {
          const Short *first = taps[2 * pair] + pixel * step + c,
                      *second = taps[2 * pair + 1] + pixel * step + c;
          const Interleaved weight = weights[pair];
          WG_UNROLL for (int i = 0; i < kPixels; ++i) {
            const Interleaved x(settled(read<Shorts>(first + i * step)),
                                settled(read<Shorts>(second + i * step)));
            WG_UNROLL for (int half = 0; half < 2; ++half) sums[i][half] =
                settled(sums[i][half] + pair_products(x.halves[half], weight.halves[half]));
          }
        }
        WG_UNROLL for (int i = 0; i < kPixels; ++i, to += pitch) {
          write(to, shuffled<Restore<0>>(sums[i][0], sums[i][1]) + start[0]);
          write(to + kLanes, shuffled<Restore<1>>(sums[i][0], sums[i][1]) + start[1]);
        }
      }
    }
  }

  const IntegerConvolution& conv_;
  const Window window_;
  const Index n_;
  const Range columns_, channels_;
  const Index pitch_, pairs_;   // channels in each staged pixel, and pairs of taps
  const Index slots_, staged_;  // rows in the ring, and pixels in each
  Word* sums_;                  // [pixel][channel]
  Interleaved* weights_;        // [vector of channels][pair]
  Short* ring_;                 // [slot][pixel][channel], less the zero point
  const Short** taps_;          // where each lies for the first pixel of the present row
};

}  // namespace

WG_KERNEL(pack_depthwise_integers) {
  const Filters weight(arguments.operand());
  require(weight.shape[0] == 1 && weight.shape[2] == 1, "a filter must have one channel");
  const Index channels = weight.shape[1], width = weight.shape[4], taps = weight.shape[3] * width;
  const Index row = packed_row(channels);
  Short* to =
      reinterpret_cast<Short*>(words_in(arguments.result(), checked_product(taps, row / 2)));
  for (Index tap = 0; tap < taps; ++tap)
    for (Index c = 0; c < row; ++c)
      *to++ = c < channels
                  ? Short(signed_weight(*weight.at(0, c, 0, tap / width, tap % width), weight.flip))
                  : 0;
}

WG_KERNEL(convolve_depthwise_integers) {
  const IntegerConvolution conv(arguments);
  const Index channels = conv.y.channels, taps = conv.window.kernel.y * conv.window.kernel.x;
  require(conv.x.channels == channels, "the shapes differ");
  const Word* packed =
      words_in(arguments.operand(), checked_product(taps, packed_row(channels) / 2));
  const Index slices = ceil_div(channels, kSumColumns);
  const Index strips = ceil_div(conv.width, kStripSums / min(channels, kSumColumns));
  // Each band stages the rows that it shares with the one before it again.
  const Index bands = min(ceil_div(thread_count(), conv.x.batch), ceil_div(conv.height, 7));
  parallel_for(conv.x.batch * bands * strips * slices, [&](Index task) {
    const Index first = task % slices * kSumColumns, band = task / slices / strips;
    const Range columns = share(conv.width, strips, task / slices % strips, kPixels);
    Strip(conv, band / bands, columns, {first, min(first + kSumColumns, channels)})
        .convolve(reinterpret_cast<const Short*>(packed), share(conv.height, bands, band % bands));
  });
}

}  // namespace wingrad::WG_ISA

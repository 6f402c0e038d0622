// Depthwise convolution, and that of narrow groups.
//
// A task walks down its part of an image, and keeps the input rows that it still needs in a ring.
// With few weights, the ring only points into the input, and all channels go together, in the order
// of memory. Otherwise the channels go slice by slice: a few rows of a slice are *staged*, which is
// to copy or to expand them into scratch, and are filtered while they and the weights are in L1.
#include "kernels/depthwise_filter.h"
#include "kernels/depthwise_staging.h"

namespace wingrad::WG_ISA {
namespace {

constexpr Index kWidestLine = kSlice > 16 ? 64 : 128;  // input pixels, without the kernel's reach
constexpr Index kStepPixels = 2 * kWidestLine;         // those that are staged at a time
constexpr Index kRingFloats = 64 * 1024;               // for all slices of a task, in L2
constexpr Index kFewWeights = 5 * 1024;                // these stay in L1 while the images pass
constexpr Index kAliasing = 256;  // pixels at multiples of this stride evict each other from L1
constexpr Index kLeastShared = 32 * 1024;  // multiplications that repay a second thread

constexpr Index kFloatsPerPointer = sizeof(Address) / sizeof(float);

// The part of the result that one task computes.
struct Part {
  Index n;
  Range rows, columns, channels;
  float* sums;  // by channel, or null
};

// How the result is cut into parts, and how those are walked.
class Partition {
 public:
  explicit Partition(const Depthwise& conv) : y_(conv.y) {
    const Window& window = conv.window;
    const Index weights = window.kernel.y * window.kernel.x * conv.groups.inputs * y_.channels;
    const bool is_readable =
        !conv.expansion && conv.groups.inputs == conv.groups.outputs && y_.channels % kLanes == 0;
    is_staged = !is_readable || weights > kFewWeights || conv.x.x_stride % kAliasing == 0;
    is_serial = !conv.expansion && y_.pixels() < kLeastShared / weights;
    strips_ = ceil_div(y_.width, max(1, (is_staged ? 1 : 8) * kWidestLine / window.stride.x));
    const Footprint line = Footprint::across(window, {0, ceil_div(y_.width, strips_)});
    const Index most_rows = is_staged ? max(1, kStepPixels / window.stride.y / line.span) : 1;
    const Index reach = (window.kernel.y - 1) * window.dilation.y + 1;
    step_rows = ceil_div(y_.height, ceil_div(y_.height, most_rows));
    ring_lines = min(conv.x.height, (step_rows - 1) * window.stride.y + reach);

    // Bands of rows suit the layers before and after, which share their pixels among the threads in
    // the same way. But where two bands meet, both stage the rows that their windows share.
    const Index slices = ceil_div(y_.channels, kSlice), images = y_.batch * strips_;
    const Index wanted = is_serial ? 1 : ceil_div((is_staged ? 1 : 4) * thread_count(), images);
    const Index shared = (reach - window.stride.y) * (conv.expansion ? 6 : 1) / window.stride.y;
    bands_ = max(1, min(wanted, y_.height / (is_staged ? max(6, shared) : 1)));
    shares_ = ceil_div(wanted, bands_);
    if (is_staged && step_rows < ceil_div(y_.height, bands_)) {
      const Index fitting = max(1, kRingFloats / kSlice / line.size / ring_lines);
      shares_ = round_up(ceil_div(slices, fitting), shares_);
    }
    shares_ = min(shares_, is_staged ? slices : ceil_div(slices, 4));
  }

  Index patches() const { return bands_ * strips_; }  // of each image
  Index tasks() const { return y_.batch * patches() * shares_; }

  // `sums` is [batch][patch][channel], or null.
  Part part(Index task, float* sums, Index sums_stride) const {
    const Index patch = task / shares_;
    return {patch / patches(), share(y_.height, bands_, patch / strips_ % bands_),
            share(y_.width, strips_, patch % strips_),
            share(y_.channels, shares_, task % shares_, kSlice),
            sums ? sums + patch * sums_stride : nullptr};
  }

  bool is_staged, is_serial;
  Index step_rows, ring_lines;

 private:
  const Output& y_;
  Index bands_, strips_, shares_;
};

// What both kinds of task have: the ring of lines, and the way from there to the result.
class Task {
 protected:
  Task(const Depthwise& conv, const Partition& partition, const Part& part)
      : conv_(conv),
        part_(part),
        layout_(Footprint::across(conv.window, part.columns)),
        step_rows_(partition.step_rows),
        ring_lines_(partition.ring_lines),
        ring_pixels_(checked_product(ring_lines_, layout_.size)),
        filter_row_(part.columns.size(), conv.window, conv.groups.inputs) {
    row_.stride = conv.window.stride.x, row_.tap_step = layout_.tap_step;
    row_.kernel = conv.window.kernel, row_.diagonals = conv.groups.inputs;
    for (int lane = 0; lane < kLanes; ++lane) row_.turn[lane] = turned(lane, 1, row_.diagonals);
    row_.y_step = conv.y.x_stride, row_.residual_step = conv.epilogue.residual.x_stride;
    row_.lower = conv.epilogue.lower, row_.upper = conv.epilogue.upper;
    if (part.sums)
      zero_floats(part.sums + part.channels.begin, round_up(part.channels.size(), kLanes));
  }

  // Returns `floats` of scratch. All pixels of the ring are padding so far, and point to its start.
  float* make_room(Index floats) {
    const Index pixels = ring_pixels_ + layout_.size, lines = step_rows_ * row_.kernel.y;
    floats = round_up(floats, kLine);
    float* room = scratch(floats + checked_product(pixels + lines, kFloatsPerPointer));
    ring_ = reinterpret_cast<const float**>(room + floats);
    lines_ = reinterpret_cast<Line*>(ring_ + pixels);
    fill_pointers<const float>(ring_, pixels, room, 0);
    return room;
  }

  // Calls body(output rows, the input rows that are new to the ring) for each step down.
  template <class Body>
  WG_INLINE void for_each_step(const Body& body) {
    const Window& window = conv_.window;
    const auto input_row = [&](Index y, Index tap) WG_LAMBDA {
      return y * window.stride.y - window.padding.y + tap * window.dilation.y;
    };
    Range fresh{0, 0};
    for (Index top = part_.rows.begin; top < part_.rows.end; top += step_rows_) {
      const Range rows{top, min(top + step_rows_, part_.rows.end)};
      const Index last = input_row(rows.end - 1, window.kernel.y - 1);
      fresh.begin = max(fresh.end, input_row(top, 0));
      fresh.end = max(fresh.begin, min(conv_.x.height, last + 1));
      Line* line = lines_;
      for (Index y = rows.begin; y < rows.end; ++y)
        for (Index tap = 0; tap < window.kernel.y; ++tap)
          *line++ = ring_ + place_of(input_row(y, tap));
      body(rows, fresh);
    }
  }

  // Calls body(the first pixel, its place in the ring, their number) for the runs in `rows`.
  template <class Body>
  WG_INLINE void for_each_run(Range rows, const Body& body) const {
    for (Index row = rows.begin; row < rows.end; ++row)
      layout_.for_each_run(conv_.x.width, [&](Range run, Index column) WG_LAMBDA {
        body(conv_.x.pixel(part_.n, row, column), place_of(row) + run.begin, run.size());
      });
  }

  void filter(Range rows, Range channels) {
    const Input& residual = conv_.epilogue.residual;
    const Index left = part_.columns.begin, c = channels.begin;
    row_.lines = lines_, row_.channels = channels.size();
    for (Index y = rows.begin; y < rows.end; ++y, row_.lines += row_.kernel.y) {
      row_.y = conv_.y.pixel(part_.n, y, left) + c;
      row_.residual = residual.data ? residual.pixel(part_.n, y, left) + c : nullptr;
      filter_row_(row_);
      conv_.epilogue.finish(conv_.y, part_.n, y, part_.columns, channels);
      if (part_.sums) add_to_sums(y, channels);
    }
  }

  const Depthwise& conv_;
  const Part part_;
  const Footprint layout_;
  const Index step_rows_, ring_lines_, ring_pixels_;
  const float** ring_;  // [line, and one more of padding][place]
  FilterRow row_;

 private:
  Index place_of(Index row) const {
    return conv_.x.contains(row, 0) ? row % ring_lines_ * layout_.size : ring_pixels_;
  }

  WG_INLINE void add_to_sums(Index y, Range channels) const {
    const Index step = conv_.y.x_stride, width = part_.columns.size();
    for (Index c = channels.begin; c < channels.end; c += kLanes) {
      const float* values = conv_.y.pixel(part_.n, y, part_.columns.begin) + c;
      const Index count = channels.end - c;
      Vec even{}, odd = width % 2 ? load(values, count) : Vec{};
      for (Index x = width % 2; x < width; x += 2)
        even += load(values + x * step, count), odd += load(values + (x + 1) * step, count);
      store(part_.sums + c, load(part_.sums + c) + (even + odd));
    }
  }

  const RowFilter filter_row_;
  Line* lines_;  // [row of the step][row of the kernel]
};

class InPlaceTask : Task {
 public:
  InPlaceTask(const Depthwise& conv, const Partition& partition, const Part& part)
      : Task(conv, partition, part) {}

  void run() {
    const Input& x = conv_.x;
    float* zeros = make_room(x.channels);
    zero_floats(zeros, x.channels);
    const Index c = part_.channels.begin;
    row_.offset = c, row_.weights = conv_.weights + c, row_.weight_step = x.channels;
    row_.bias = conv_.epilogue.bias ? conv_.epilogue.bias + c : zeros;
    for_each_step([&](Range rows, Range fresh) {
      for_each_run(fresh, [&](const float* pixel, Index place, Index count) WG_LAMBDA {
        fill_pointers(ring_ + place, count, pixel, x.x_stride);
      });
      if (part_.channels.size() == x.channels) look_ahead(rows.begin, fresh.end);
      filter(rows, part_.channels);
    });
  }

 private:
  // The walk across the channels of several pixels defeats the hardware's prefetcher.
  void look_ahead(Index row, Index next_input_row) {
    constexpr Index kLineBytes = kLine * sizeof(float), kPixelsAhead = 10;
    const Input& x = conv_.x;
    const Output& y = conv_.y;
    const Index input = x.height > 1 ? x.offset(part_.n, next_input_row, layout_.start)
                                     : x.offset(part_.n, 0, layout_.start + 2 * kPixelsAhead);
    const Index output = y.offset(part_.n, row, part_.columns.begin + kPixelsAhead);
    row_.inputs_ahead = {address(x.data, input), kLineBytes};
    row_.outputs_ahead = {address(y.data, output), kLineBytes};
  }
};

class StagedTask : Task {
 public:
  StagedTask(const Depthwise& conv, const Partition& partition, const Part& part)
      : Task(conv, partition, part),
        taps_(row_.diagonals * row_.kernel.y * row_.kernel.x),
        slice_size_(checked_product(kWeights + taps_ + ring_pixels_, kSlice)),
        has_steps_(step_rows_ < part.rows.size()) {
    // Lines outlast a step, so each slice has its own room, unless there is only one step.
    const Index slices = has_steps_ ? ceil_div(part.channels.size(), kSlice) : 1;
    const Index own = round_up(checked_product(slices, slice_size_), kLine);
    const Index floats = own + Expander::scratch_size(conv, ring_pixels_);
    slices_ = make_room(floats + 2 * ring_pixels_ * kFloatsPerPointer);
    expander_scratch_ = slices_ + own;
    arrivals_.to = reinterpret_cast<float**>(slices_ + floats);
    arrivals_.from = const_cast<const float**>(arrivals_.to + ring_pixels_);
    row_.weight_step = kSlice;
  }

  void run() {
    for_each_step([&](Range rows, Range fresh) {
      list_arrivals(fresh);
      if (!conv_.expansion)
        return filter_slices(rows, fresh, [&](Range channels) {
          copy_slice(arrivals_, row_.offset, conv_.groups, conv_.x.channels, channels);
        });
      Expander expander(conv_, arrivals_, part_.channels.size(), expander_scratch_);
      filter_slices(rows, fresh, [&](Range channels) {
        expander.expand_slice(channels, row_.offset, slices_ + kExpansionBias * kSlice);
        if (conv_.expansion->epilogue.rest) activate(fresh, channels);
      });
    });
  }

 private:
  // A slice's room begins with these, each of kSlice floats. The ring's pixels follow the weights.
  enum Place { kZeros, kExpansionBias, kBias, kWeights };

  float* pixel_at(Index place) const { return slices_ + (kWeights + taps_ + place) * kSlice; }

  template <class Stage>
  WG_INLINE void filter_slices(Range rows, Range fresh, const Stage& stage) {
    row_.offset = 0;
    for (Index c = part_.channels.begin; c < part_.channels.end; c += kSlice) {
      const Range channels{c, min(c + kSlice, part_.channels.end)};
      float* room = slices_ + row_.offset;
      if (rows.begin == part_.rows.begin) copy_filters(room, channels);
      stage(channels);
      if (channels.end < part_.channels.end)
        look_ahead(rows.begin, fresh.begin, channels.end);
      else
        look_ahead(rows.end, fresh.end, part_.channels.begin);
      row_.bias = room + kBias * kSlice, row_.weights = room + kWeights * kSlice;
      filter(rows, channels);
      if (has_steps_) row_.offset += slice_size_;
    }
  }

  void list_arrivals(Range rows) {
    arrivals_.count = 0;
    for_each_run(rows, [&](const float* pixel, Index place, Index count) WG_LAMBDA {
      fill_pointers(arrivals_.from + arrivals_.count, count, pixel, conv_.x.x_stride);
      fill_pointers(arrivals_.to + arrivals_.count, count, pixel_at(place), kSlice);
      fill_pointers<const float>(ring_ + place, count, pixel_at(place), kSlice);
      arrivals_.count += count;
    });
  }

  void copy_filters(float* to, Range channels) const {
    const auto copy = [&](const float* from) WG_LAMBDA {
      if (from) prefetch(address(from, channels.end + kLine - 1));
      for (Index c = channels.begin; c < channels.begin + kSlice; c += kLanes, to += kLanes)
        store(to, from && c < channels.end ? load(from + c, channels.end - c) : Vec{});
    };
    copy(nullptr), copy(conv_.expansion ? conv_.expansion->epilogue.bias : nullptr),
        copy(conv_.epilogue.bias);
    for (Index tap = 0; tap < taps_; ++tap) copy(conv_.weights + tap * conv_.y.channels);
  }

  void activate(Range rows, Range channels) const {
    const Output line{pixel_at(0) + row_.offset, 1, 1, ring_pixels_, kSlice, 0, 0, kSlice};
    for_each_run(rows, [&](const float*, Index place, Index count) WG_LAMBDA {
      conv_.expansion->epilogue.finish(line, 0, 0, {place, place + count},
                                       {0, round_up(channels.size(), kLanes)});
    });
  }

  // At the slice that comes next. It may straddle two cache lines, of which the first is old.
  void look_ahead(Index row, Index input_row, Index channel) {
    constexpr Index kSize = sizeof(float);
    const Input& x = conv_.x;
    const Output& y = conv_.y;
    const Index input = x.offset(part_.n, input_row, max(0, layout_.start)) + channel + kLine - 1;
    const Index output = y.offset(part_.n, row, part_.columns.begin) + channel + kLine - 1;
    if (!conv_.expansion) row_.inputs_ahead = {address(x.data, input), x.x_stride * kSize};
    row_.outputs_ahead = {address(y.data, output), y.x_stride * kSize};
  }

  const Index taps_, slice_size_;
  const bool has_steps_;
  float *slices_, *expander_scratch_;
  Arrivals arrivals_;
};

void add_up_sums(const Depthwise& conv, const float* sums, Index patches, Index stride) {
  const Output& y = conv.y;
  for (Index n = 0; n < y.batch; ++n)
    for (Index c = 0; c < y.channels; c += kLanes) {
      WideVec total{};
      for (Index patch = 0; patch < patches; ++patch)
        total += widen(load(sums + (n * patches + patch) * stride + c));
      store(conv.sums + n * y.channels + c, __builtin_convertvector(total, Vec), y.channels - c);
    }
}

}  // namespace

void depthwise_convolution(const Depthwise& conv) {
  const Partition partition(conv);
  const Index stride = round_up(conv.y.channels, kLine);
  const Buffer sums(conv.sums ? conv.y.batch * partition.patches() * stride : 0);
  const auto run = [&](Index task) {
    const Part part = partition.part(task, conv.sums ? sums.data : nullptr, stride);
    partition.is_staged ? StagedTask(conv, partition, part).run()
                        : InPlaceTask(conv, partition, part).run();
  };
  if (partition.is_serial)
    for (Index task = 0; task < partition.tasks(); ++task) run(task);
  else
    parallel_for(partition.tasks(), run);
  if (conv.sums) add_up_sums(conv, sums.data, partition.patches(), stride);
}

}  // namespace wingrad::WG_ISA

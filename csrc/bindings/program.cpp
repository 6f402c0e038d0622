// Programs and their runs, with NumPy's arrays as buffers and buffers as NumPy's arrays.
#include "bindings/program.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "runtime/instruction_sets.h"

namespace wingrad {
namespace {

using namespace nb::literals;
using Seconds = nb::ndarray<double, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

// Nothing, unless the array is aligned and lies as the program expects this buffer to.
std::optional<Memory> memory_of(nb::handle array, const BufferRecord& buffer, const Sized& sized) {
  Py_buffer found;
  if (PyObject_GetBuffer(array.ptr(), &found, PyBUF_STRIDES)) throw nb::python_error();
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> held(&found, PyBuffer_Release);
  const Index* layout = sized.words.data() + buffer.word;
  const Index rank = found.ndim, size = size_of(buffer.type);
  if (layout[0] != rank || Index(sized.words.size()) - buffer.word <= 2 * rank ||
      found.itemsize != size || !std::equal(found.shape, found.shape + rank, layout + 1))
    return {};
  Memory memory{static_cast<char*>(found.buf), 0, found.len > 0, buffer.type, !found.readonly};
  if (!found.len) return memory;
  for (Index axis = 0; axis < rank; ++axis) {
    if (found.shape[axis] == 1) continue;
    const Index stride = layout[1 + rank + axis];
    if (found.strides[axis] != checked_product(stride, size)) return {};
    (stride < 0 ? memory.begin : memory.end) += stride * (found.shape[axis] - 1);
  }
  if (reinterpret_cast<std::uintptr_t>(found.buf) % size) return {};
  return memory;
}

// Buffers that are arrays from Python, with a reference that keeps each one's memory there.
struct Arrays {
  std::vector<Memory> memories;
  std::vector<nb::object> owners;

  bool bind(const Program& program, const Sized& sized, Index buffer, nb::handle array) {
    const std::optional<Memory> memory = memory_of(array, program.buffers.at(buffer), sized);
    if (memory) memories[buffer] = *memory, owners[buffer] = nb::borrow(array);
    return memory.has_value();
  }

  bool bind_all(const Program& program, const Sized& sized, Source source, nb::sequence arrays) {
    for (std::size_t buffer = 0, used = 0; buffer < memories.size(); ++buffer)
      if (program.buffers[buffer].source == source && !bind(program, sized, buffer, arrays[used++]))
        return false;
    return true;
  }

  Arrays(std::vector<Memory> initial) : memories(std::move(initial)), owners(memories.size()) {}
};

struct BoundProgram {
  std::shared_ptr<const Program> program;
  std::shared_ptr<const Arrays> kept;
};

struct BoundSizes {
  std::shared_ptr<const Program> program;
  std::shared_ptr<const Sized> sized;
};

struct BoundRun {
  Run run;
  std::shared_ptr<const Arrays> kept;
  std::vector<nb::object> owners;
};

BoundProgram program_of(std::vector<Index> words, const std::vector<std::array<Index, 2>>& patches,
                        const std::vector<std::array<Index, 3>>& launches,
                        const std::vector<std::array<Index, 5>>& buffers) {
  std::vector<Patch> patch_records;
  std::vector<Launch> launch_records;
  std::vector<BufferRecord> buffer_records;
  std::vector<Life> lives;
  for (const auto& [word, value] : patches) patch_records.push_back({word, value});
  for (const auto& [kernel, begin, end] : launches) launch_records.push_back({kernel, begin, end});
  for (const auto& [source, type, word, first, last] : buffers) {
    require(
        source >= 0 && source <= Index(Source::host) && type >= 0 && type <= Index(Type::float64_),
        "there is no such kind of buffer");
    if (Source(source) == Source::arena)
      lives.push_back({Index(buffer_records.size()), first, last});
    buffer_records.push_back({Source(source), Type(type), word});
  }
  return {std::make_shared<Program>(std::move(words), std::move(patch_records),
                                    std::move(launch_records), std::move(buffer_records), lives),
          std::make_shared<Arrays>(std::vector<Memory>(buffers.size()))};
}

std::optional<BoundProgram> keeping(const BoundProgram& self, const BoundSizes& sizes,
                                    nb::sequence arrays) {
  require(sizes.program == self.program, "the sizes are those of another program");
  auto kept = std::make_shared<Arrays>(std::vector<Memory>(self.program->buffers.size()));
  if (!kept->bind_all(*self.program, *sizes.sized, Source::kept, arrays)) return {};
  return BoundProgram{self.program, kept};
}

BoundRun* start(const BoundProgram& self, const BoundSizes& sizes, nb::sequence arrays) {
  require(sizes.program == self.program, "the sizes are those of another program");
  Arrays given(self.kept->memories);
  if (&self.program->build != &active_kernels() ||
      !given.bind_all(*self.program, *sizes.sized, Source::given, arrays))
    return nullptr;
  return new BoundRun{Run(self.program, sizes.sized, std::move(given.memories)), self.kept,
                      std::move(given.owners)};
}

// With None, lets go of the array that the buffer has.
bool bind(BoundRun& self, std::size_t buffer, nb::handle array) {
  const BufferRecord& record = self.run.program->buffers.at(buffer);
  require(record.source == Source::host, "only the result of a host step can be bound");
  const auto memory = array.is_none() ? Memory{} : memory_of(array, record, *self.run.sized);
  if (memory) self.run.memories[buffer] = *memory, self.owners[buffer] = nb::borrow(array);
  return memory.has_value();
}

nb::dlpack::dtype dtype_of(Type type) {
  using Code = nb::dlpack::dtype_code;
  const Code code = type == Type::bool_      ? Code::Bool
                    : type >= Type::float16_ ? Code::Float
                    : type >= Type::int8_    ? Code::Int
                                             : Code::UInt;
  return {std::uint8_t(code), std::uint8_t(8 * size_of(type)), 1};
}

nb::ndarray<nb::numpy> array_of(const BoundRun& self, std::size_t buffer, Index offset,
                                const std::vector<Index>& shape,
                                const std::vector<Index>& strides) {
  const Memory& memory = self.run.memories.at(buffer);
  require(shape.size() == strides.size(), "each axis needs a stride");
  require(memory.data, "the buffer has no memory");
  if (!require_within(memory, offset, shape.size(), shape.data(), strides.data())) offset = 0;
  nb::object owner = self.owners[buffer] ? self.owners[buffer] : self.kept->owners[buffer];
  if (!owner) {
    using Block = std::shared_ptr<void>;
    owner =
        nb::capsule(new Block(self.run.blocks[buffer] ? self.run.blocks[buffer] : self.run.arena),
                    [](void* block) noexcept { delete static_cast<Block*>(block); });
  }
  const std::vector<std::size_t> sizes(shape.begin(), shape.end());
  const std::vector<std::int64_t> steps(strides.begin(), strides.end());
  return {memory.data + offset * size_of(memory.type),
          sizes.size(),
          sizes.data(),
          owner,
          steps.data(),
          dtype_of(memory.type)};
}

bool advance(BoundRun& self, const std::optional<Seconds>& seconds) {
  require(!seconds || seconds->size() == 2 * self.run.program->launches.size(),
          "each launch needs a start and an end");
  const nb::gil_scoped_release unlocked;
  return self.run.advance(seconds ? seconds->data() : nullptr);
}

}  // namespace

void bind_program(nb::module_& module) {
  nb::class_<BoundSizes>(module, "Sized").def_prop_ro("arena_bytes", [](const BoundSizes& self) {
    return self.sized->arena.bytes;
  });
  nb::class_<BoundRun>(module, "Run")
      .def("advance", advance, "seconds"_a.noconvert().none())
      .def("array", array_of, "buffer"_a, "offset"_a, "shape"_a, "strides"_a)
      .def("bind", bind, "buffer"_a, "array"_a.none())
      .def_prop_ro("position", [](const BoundRun& self) { return self.run.position; });
  nb::class_<BoundProgram>(module, "Program")
      .def(nb::new_(&program_of), "words"_a, "patches"_a, "launches"_a, "buffers"_a)
      .def(
          "at_sizes",
          [](const BoundProgram& self, const std::vector<Index>& values) {
            return BoundSizes{self.program, self.program->at_sizes(values)};
          },
          "values"_a)
      .def("keeping", keeping, "sized"_a, "arrays"_a)
      .def("start", start, "sized"_a, "arrays"_a);
}

}  // namespace wingrad

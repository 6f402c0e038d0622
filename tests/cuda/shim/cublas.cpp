// The calls of cuBLAS that Wingrad makes, written from NVIDIA's reference. Matrices are
// column-major.
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "stream.h"

namespace {

enum Status { kSuccess = 0, kInvalidValue = 7, kNotSupported = 15 };
enum DataType { kFloat32 = 0, kFloat64 = 1, kFloat16 = 2 };
enum ComputeType { kCompute32 = 68, kCompute64 = 70, kComputeTf32 = 77 };

struct Handle {
  Stream* stream = nullptr;
  bool has_workspace = false;
};

struct Matrices {
  const void* data;
  int64_t rows, columns, leading, between;  // as they lie in memory
  bool is_transposed;

  bool is_valid() const { return leading >= rows && leading >= 1; }

  template <class T>
  T* column(int64_t batch, int64_t number) const {
    return static_cast<T*>(const_cast<void*>(data)) + batch * between + number * leading;
  }

  // Memory is only touched through memcpy, whose ranges AddressSanitizer checks.
  template <class T, class Wide>
  std::vector<Wide> read(int64_t batch) const {
    std::vector<Wide> dense(rows * columns);
    std::vector<T> line(rows);
    for (int64_t j = 0; j < columns; ++j) {
      std::memcpy(line.data(), column<T>(batch, j), rows * sizeof(T));
      for (int64_t i = 0; i < rows; ++i)
        dense[is_transposed ? i * columns + j : j * rows + i] = line[i];
    }
    return dense;
  }
};

Matrices factor(const void* data, int form, int64_t rows, int64_t columns, int64_t leading,
                int64_t between) {
  return {data, form ? columns : rows, form ? rows : columns, leading, between, form != 0};
}

void round_to_tf32(std::vector<float>& values) {
  for (float& value : values)
    if (value == value)
      value = __builtin_bit_cast(float, (__builtin_bit_cast(uint32_t, value) + 0x1000) & ~0x1fffu);
}

template <class T, class Wide>
std::function<void()> product(const void* alpha, Matrices a, Matrices b, const void* beta,
                              Matrices c, int64_t depth, int64_t count, bool is_tf32) {
  const Wide scale = *static_cast<const Wide*>(alpha), keep = *static_cast<const Wide*>(beta);
  return [=] {
    for (int64_t batch = 0; batch < count; ++batch) {
      auto left = a.read<T, Wide>(batch), right = b.read<T, Wide>(batch);
      if constexpr (std::is_same_v<T, float>)
        if (is_tf32) round_to_tf32(left), round_to_tf32(right);
      const auto old = keep ? c.read<T, Wide>(batch) : std::vector<Wide>(c.rows * c.columns);
      std::vector<T> line(c.rows);
      for (int64_t j = 0; j < c.columns; ++j) {
        std::vector<Wide> sums(c.rows);
        for (int64_t k = 0; k < depth; ++k)
          for (int64_t i = 0; i < c.rows; ++i)
            sums[i] += left[k * c.rows + i] * right[j * depth + k];
        for (int64_t i = 0; i < c.rows; ++i) line[i] = scale * sums[i] + keep * old[j * c.rows + i];
        std::memcpy(c.column<T>(batch, j), line.data(), c.rows * sizeof(T));
      }
    }
  };
}

}  // namespace

extern "C" {

const char* cublasGetStatusString(int status) {
  return status == kInvalidValue ? "an invalid value" : "not supported";
}

int cublasCreate_v2(Handle** handle) { return *handle = new Handle, kSuccess; }
int cublasSetMathMode(Handle*, int) { return kSuccess; }
int cublasSetStream_v2(Handle* handle, Stream* stream) {
  return *handle = {stream, false}, kSuccess;
}

int cublasSetWorkspace_v2(Handle* handle, void* workspace, size_t) {
  handle->has_workspace = true;
  return uintptr_t(workspace) % 256 ? kInvalidValue : kSuccess;
}

int cublasGemmStridedBatchedEx_64(Handle* handle, int form_a, int form_b, int64_t m, int64_t n,
                                  int64_t k, const void* alpha, const void* data_a, int type_a,
                                  int64_t lda, long long stride_a, const void* data_b, int type_b,
                                  int64_t ldb, long long stride_b, const void* beta, void* data_c,
                                  int type, int64_t ldc, long long stride_c, int64_t count,
                                  int compute, int) {
  const Matrices a = factor(data_a, form_a, m, k, lda, stride_a);
  const Matrices b = factor(data_b, form_b, k, n, ldb, stride_b);
  const Matrices c = factor(data_c, 0, m, n, ldc, stride_c);
  if (!a.is_valid() || !b.is_valid() || !c.is_valid()) return kInvalidValue;
  if (type_a != type || type_b != type || !handle->has_workspace) return kNotSupported;
  const bool is_tf32 = compute == kComputeTf32;
  const auto make = type == kFloat32 && (compute == kCompute32 || is_tf32) ? product<float, float>
                    : type == kFloat64 && compute == kCompute64            ? product<double, double>
                    : type == kFloat16 && compute == kCompute32 ? product<_Float16, float>
                                                                : nullptr;
  if (!make) return kNotSupported;
  enqueue(handle->stream, make(alpha, a, b, beta, c, k, count, is_tf32));
  return kSuccess;
}
}

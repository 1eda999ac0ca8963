// The one rule for which calls our kernels may take, and the signature that their plans go by.

#include <algorithm>
#include <array>
#include <cstdlib>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>

#include "interface.h"

namespace kerncache::launch {
namespace {

using Call = KerncacheCall;
using Tensor = KerncacheTensor;

enum DataType { kBf16 = 1, kFp16, kFp32, kE4m3, kE5m2 };

constexpr int64_t kMaxGroups = 1024;

bool IsFp8(int64_t type) { return type == kE4m3 || type == kE5m2; }
bool IsAligned(const Tensor& t) { return reinterpret_cast<uintptr_t>(t.data) % 16 == 0; }

bool HasNumbers(const Tensor& t, int64_t rank) {
  return t.type != 0 && t.rank == rank && std::ranges::count(std::span(t.sizes, rank), 0) == 0;
}

int64_t Rows(const Tensor& t) { return t.sizes[t.rank - 2]; }
int64_t Columns(const Tensor& t) { return t.sizes[t.rank - 1]; }
int64_t RowStride(const Tensor& t) { return t.strides[t.rank - 2]; }
int64_t ColumnStride(const Tensor& t) { return t.strides[t.rank - 1]; }

// Returns nothing if it is unset or empty.
std::optional<bool> IsSwitchedOn(const char* variable) {
  const char* text = std::getenv(variable);
  if (text == nullptr || *text == '\0') return std::nullopt;
  return std::string_view(text) != "0";
}

// Returns whether the baseline may round its operands or partial sums, or nothing if it has been
// told to compute in a way that our kernels do not. NVIDIA's libraries read their variables once
// too.
std::optional<bool> MayLosePrecision(const Call& call) {
  static const std::optional<bool> tf32_override = IsSwitchedOn("NVIDIA_TF32_OVERRIDE");
  static const bool emulates = IsSwitchedOn("CUBLAS_EMULATE_SINGLE_PRECISION").value_or(false);
  const bool is_conv = call.operation == kConvWeightGrad;
  if (IsFp8(call.a->type) || call.groups > 0) return false;  // No switch applies to these.
  if ((call.switches & kOtherArithmetic) != 0) return std::nullopt;
  if (call.a->type != kFp32) {
    return !is_conv && (call.switches & kAllowReducedPrecisionReduction) != 0;
  }
  const bool tf32 = (call.switches & kAllowTf32) != 0 && tf32_override.value_or(true);
  if (!tf32 && (tf32_override.value_or(false) || (emulates && !is_conv))) return std::nullopt;
  return tf32;
}

// Whether it is one dense row, perhaps repeated.
bool IsBias(const Tensor& bias, int64_t m, int64_t n) {
  const bool one_row =
      bias.rank == 1 ||
      (bias.rank == 2 && (Rows(bias) == 1 || (Rows(bias) == m && RowStride(bias) == 0)));
  return one_row && Columns(bias) == n && (n == 1 || ColumnStride(bias) == 1);
}

bool IsMatmul(const Call& call) {
  const Tensor &a = *call.a, &b = *call.b;
  const bool is_plain = call.operation == kMatmul;
  const bool is_batched = is_plain && a.rank == 3;
  const bool b_has_batches = is_batched || call.operation == kGroupsOfM;
  if (!HasNumbers(a, 2 + is_batched) || !HasNumbers(b, 2 + b_has_batches) ||
      Columns(a) != Rows(b) ||
      (b_has_batches && b.sizes[0] != (is_batched ? a.sizes[0] : call.groups))) {
    return false;
  }
  const bool types_fit = IsFp8(a.type) ? IsFp8(b.type) && call.output_type >= kBf16 &&
                                             call.output_type <= kFp32 && !is_batched
                                       : b.type == a.type && call.output_type == a.type;
  const bool groups_fit =
      is_plain || (call.groups >= 1 && call.groups <= kMaxGroups && a.type != kFp32);
  return types_fit && groups_fit &&
         (call.bias == nullptr || (is_plain && call.bias->type == call.output_type &&
                                   IsBias(*call.bias, Rows(a), Columns(b))));
}

bool IsDenseImage(const Tensor& t, bool channels_last) {
  int64_t stride = 1;
  for (const int i : channels_last ? std::array{1, 3, 2, 0} : std::array{3, 2, 1, 0}) {
    if (t.sizes[i] != 1 && t.strides[i] != stride) return false;
    stride *= t.sizes[i];
  }
  return IsAligned(t);
}

bool IsWeightGrad(const Call& call) {
  const Tensor &gradient = *call.a, &input = *call.b;
  const int64_t* weight = call.weight_sizes;
  for (const Tensor* t : {&gradient, &input}) {
    if (!HasNumbers(*t, 4) || t->type != call.output_type || IsFp8(t->type) ||
        !IsDenseImage(*t, call.channels_last)) {
      return false;
    }
  }
  for (const int i : {0, 1}) {
    const int64_t spare =
        input.sizes[2 + i] + 2 * call.padding[i] - call.dilation[i] * (weight[2 + i] - 1) - 1;
    if (call.stride[i] < 1 || weight[2 + i] < 1 || spare < 0 ||
        gradient.sizes[2 + i] != spare / call.stride[i] + 1) {
      return false;
    }
  }
  return gradient.sizes[0] == input.sizes[0] && gradient.sizes[1] == weight[0] &&
         input.sizes[1] == weight[1];
}

// The number of tokens is m in a forward pass, and k in a weight gradient.
int OpenFieldOf(const Call& call, int64_t batch) {
  const Tensor &a = *call.a, &b = *call.b;
  if (batch > 1) return 0;
  if (call.operation != kGroupsOfK && ColumnStride(a) == 1) return kFieldM;
  const bool is_16_bit = a.type == kBf16 || a.type == kFp16;
  const bool is_tn = RowStride(a) == 1 && ColumnStride(b) == 1;
  return call.operation != kGroupsOfM && is_16_bit && is_tn ? kFieldK : 0;
}

class FieldWriter {
 public:
  explicit FieldWriter(KerncacheGemm& gemm) : next_(gemm.fields) {}

  void Add(std::initializer_list<int64_t> values) { next_ = std::ranges::copy(values, next_).out; }

  void AddOperand(const Tensor& t, int64_t row_stride) {
    const bool has_batches = t.rank == 3 && t.sizes[0] > 1;
    Add({has_batches ? t.strides[0] : 0, row_stride, ColumnStride(t), !IsAligned(t)});
  }

  void AddScales(const Tensor* scales) {
    Add({scales != nullptr});
    scales == nullptr ? Add({0, 0, 0, 0}) : AddOperand(*scales, RowStride(*scales));
  }

 private:
  int64_t* next_;
};

void WriteMatmul(const Call& call, FieldWriter fields, KerncacheGemm& gemm) {
  const Tensor &a = *call.a, &b = *call.b;
  const int64_t batch = a.rank == 3 ? a.sizes[0] : 1;
  gemm.open_field = OpenFieldOf(call, batch);
  fields.Add({batch, Rows(a), Columns(b), Columns(a)});
  // A lone row has any stride, and with this one it falls into the range of a dense matrix.
  fields.AddOperand(a, Rows(a) == 1 && gemm.open_field == kFieldM ? Columns(a) : RowStride(a));
  fields.AddOperand(b, RowStride(b));
  fields.Add({call.bias != nullptr, call.activation, call.groups});
  if (!IsFp8(a.type)) return;
  fields.Add({b.type, call.output_type, call.scaling, call.fast_accumulation});
  fields.AddScales(call.a_scales);
  fields.AddScales(call.b_scales);
}

void WriteWeightGrad(const Call& call, FieldWriter fields) {
  const int64_t *input = call.b->sizes, *weight = call.weight_sizes;
  fields.Add({input[0], input[2], input[3], input[1], weight[0], weight[2], weight[3]});
  for (const int64_t* pair : {call.stride, call.padding, call.dilation}) {
    fields.Add({pair[0], pair[1]});
  }
  fields.Add({call.channels_last});
}

}  // namespace
}  // namespace kerncache::launch

KerncacheRefusal kerncache_describe(const KerncacheCall* call, KerncacheGemm* gemm) {
  namespace launch = kerncache::launch;
  if ((call->switches & kDeterministicOnly) != 0) return kDeterministic;
  const bool is_conv = call->operation == kConvWeightGrad;
  if (!(is_conv ? launch::IsWeightGrad(*call) : launch::IsMatmul(*call))) return kUnusualOperands;
  const std::optional<bool> may_lose_precision = launch::MayLosePrecision(*call);
  if (!may_lose_precision) return kUnusualArithmetic;

  *gemm = {};
  launch::FieldWriter fields(*gemm);
  fields.Add({call->operation, 0, call->a->type, *may_lose_precision});
  is_conv ? WriteWeightGrad(*call, fields) : WriteMatmul(*call, fields, *gemm);
  return kEligible;
}

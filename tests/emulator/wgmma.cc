// Each thread computes its own accumulators, from operands with the 128-byte swizzle.

#include <array>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "tests/emulator/machine.h"

namespace kerncache::emulator {
namespace {

// The value of each bit pattern. E4M3 alone has no infinity.
std::vector<float> ValuesOf(int exponent_bits, int fraction_bits) {
  const int top = (1 << exponent_bits) - 1, one = 1 << fraction_bits, sign = one << exponent_bits;
  std::vector<float> values(sign + sign);
  for (int bits = 0; bits < sign; ++bits) {
    const int exponent = bits / one, fraction = bits % one;
    values[bits] = std::ldexp(fraction + (exponent > 0 ? one : 0),
                              std::max(exponent, 1) - top / 2 - fraction_bits);
    if (exponent_bits == 4 ? bits == sign - 1 : exponent == top) {
      values[bits] = fraction == 0 ? INFINITY : NAN;
    }
    values[sign + bits] = -values[bits];
  }
  return values;
}

struct OperandForm {
  const std::vector<float>* values;
  bool transposed;
};

struct Instruction {
  int n, k;
  OperandForm a, b;
};

const Instruction& Parse(const char* text) {
  static const std::map<std::string, std::vector<float>> kTypes = {{"bf16", ValuesOf(8, 7)},
                                                                   {"f16", ValuesOf(5, 10)},
                                                                   {"e4m3", ValuesOf(4, 3)},
                                                                   {"e5m2", ValuesOf(5, 2)}};
  static std::map<const char*, Instruction> parsed;  // Modules are never unloaded.
  if (const auto known = parsed.find(text); known != parsed.end()) return known->second;
  int n = 0, k = 0, transposed_a = 0, transposed_b = 0;
  char a[8] = {}, b[8] = {};
  const int fields = std::sscanf(
      text,
      "wgmma.mma_async.sync.aligned.m64n%dk%d.f32.%7[^.].%7s {%*[^}]}, %%0, %%1, p, 1, 1, %d, %d",
      &n, &k, a, b, &transposed_a, &transposed_b);
  Check(fields == (k == 16 ? 6 : 4) && kTypes.contains(a), "an unknown wgmma");
  return parsed[text] = {
             n, k, {&kTypes.at(a), transposed_a == 1}, {&kTypes.at(b), transposed_b == 1}};
}

using Row = std::array<float, 32>;

Row ReadRow(const OperandForm& form, uint64_t descriptor, unsigned row, unsigned depth) {
  const auto field = [&](int shift) -> unsigned { return (descriptor >> shift & 0x3fff) * 16; };
  const unsigned start = field(0), leading = field(16), stride = field(32), size = 32 / depth;
  const unsigned rank = Here().rank;
  Row values;
  const char* element = nullptr;
  for (unsigned k = 0; k < depth; ++k, element += size) {
    if (form.transposed || k * size % 16 == 0) {
      const unsigned offset =
          form.transposed ? row / 64 * leading + row % 64 * size + k / 8 * stride + k % 8 * 128
                          : row / 8 * stride + row % 8 * 128 + k * size;
      element = static_cast<const char*>(SharedAt(rank, Swizzled(start + offset, 128)));
    }
    values[k] = (*form.values)[size == 1 ? static_cast<uint8_t>(*element)
                                         : *reinterpret_cast<const uint16_t*>(element)];
  }
  return values;
}

}  // namespace

void StartWgmma(const char* instruction, float* sums, unsigned long long a, unsigned long long b,
                bool accumulate) {
  Wgmmas().Add([=, &form = Parse(instruction)] {
    const unsigned lane = Here().thread % 32, top = Here().thread / 32 % 4 * 16 + lane / 4;
    const Row rows[] = {ReadRow(form.a, a, top, form.k), ReadRow(form.a, a, top + 8, form.k)};
    for (int i = 0; i < form.n / 4; ++i) {
      const Row column = ReadRow(form.b, b, i / 2 * 8 + lane % 4 * 2 + i % 2, form.k);
      for (const int half : {0, 1}) {
        float& sum = sums[i / 2 * 4 + half * 2 + i % 2];
        sum = std::inner_product(column.begin(), column.begin() + form.k, rows[half].begin(),
                                 accumulate ? sum : 0);
      }
    }
  });
}

void CommitWgmmaGroup() { Wgmmas().Commit(); }

void AwaitWgmmaGroups(int pending) {
  Wgmmas().Await(pending);
  SyncWarp();
}

}  // namespace kerncache::emulator

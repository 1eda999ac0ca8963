#include "kernels/ranges.h"

#include <algorithm>
#include <cstring>

namespace kerncache {
namespace {

int64_t Evaluate(const v1::Plan::Formula& formula, int64_t size) {
  const int64_t value = CeilDiv(size, formula.divisor()) * formula.multiplier() + formula.addend();
  return std::clamp<int64_t>(value, 0, formula.limit() == 0 ? INT64_MAX : formula.limit());
}

void FillInMap(v1::Plan::TensorMap& map, int64_t size) {
  if (map.has_open_size()) map.set_sizes(1, Evaluate(map.open_size(), size));
  if (map.has_open_box()) map.set_box(1, Evaluate(map.open_box(), size));
  map.clear_open_size();
  map.clear_open_box();
}

void FillInStep(v1::Plan::Step& step, int64_t size) {
  if (step.has_open_grid()) step.set_grid(Evaluate(step.open_grid(), size));
  for (const v1::Plan::Word& word : step.open_words()) {
    const int32_t value = Evaluate(word.value(), size);
    std::memcpy(step.mutable_argument()->data() + word.argument_offset(), &value, sizeof(value));
  }
  for (v1::Plan::Patch& patch : *step.mutable_patches()) {
    if (patch.has_tensor_map()) FillInMap(*patch.mutable_tensor_map(), size);
  }
  step.clear_open_grid();
  step.clear_open_words();
}

}  // namespace

v1::Plan::Formula ToProto(const Formula& formula) {
  v1::Plan::Formula message;
  message.set_divisor(formula.divisor);
  message.set_multiplier(formula.multiplier);
  message.set_addend(formula.addend);
  message.set_limit(formula.limit);
  return message;
}

void AddOpenWord(v1::Plan::Step& step, size_t argument_offset, const Formula& value) {
  v1::Plan::Word& word = *step.add_open_words();
  word.set_argument_offset(argument_offset);
  *word.mutable_value() = ToProto(value);
}

v1::Plan FillIn(v1::Plan plan, const Gemm& gemm, int64_t size) {
  plan.set_version(1);
  *plan.mutable_problem() = gemm.At(size).problem;
  for (v1::Plan::Requirement& need : *plan.mutable_requirements()) {
    if (need.has_open_size()) need.set_size(Evaluate(need.open_size(), size));
    need.clear_open_size();
  }
  for (v1::Plan::Step& step : *plan.mutable_steps()) FillInStep(step, size);
  return plan;
}

}  // namespace kerncache

#include "kernels/ranges.h"

namespace kerncache {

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

}  // namespace kerncache

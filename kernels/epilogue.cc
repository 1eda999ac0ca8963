#include "kernels/epilogue.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <iterator>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/status.h"
#include "common/text.h"
#include "fmt/format.h"
#include "kernels/fused/arguments.h"

namespace kerncache {
namespace {

using EpilogueStep = v1::EpilogueStep;

constexpr int kMaxSteps = 64;

struct StepKind {
  EpilogueStep::Operation operation;
  int operands;
  int instructions;
  std::string_view function = {};  // In kernels/fused/steps.cuh, for one that only computes.
};

constexpr StepKind kStepKinds[] = {
    {EpilogueStep::LOAD_TILE, 0, 3},
    {EpilogueStep::LOAD_ROW, 0, 1},
    {EpilogueStep::LOAD_COLUMN, 0, 0},
    {EpilogueStep::CONSTANT, 0, 0},
    {EpilogueStep::ADD, 2, 1, "Add"},
    {EpilogueStep::SUBTRACT, 2, 1, "Subtract"},
    {EpilogueStep::MULTIPLY, 2, 1, "Multiply"},
    {EpilogueStep::DIVIDE, 2, 5, "Divide"},
    {EpilogueStep::MAXIMUM, 2, 2, "Maximum"},
    {EpilogueStep::IF_POSITIVE, 3, 2, "IfPositive"},
    {EpilogueStep::EXP, 1, 5, "Exp"},
    {EpilogueStep::ERF, 1, 22, "Erf"},
    {EpilogueStep::TANH, 1, 22, "Tanh"},
    {EpilogueStep::SIGMOID, 1, 10, "Sigmoid"},
    {EpilogueStep::ROUND, 1, 2, "Rounding"},
    {EpilogueStep::STORE, 1, 1},
    {EpilogueStep::STORE_COLUMN_SUMS, 1, 2},
};

const StepKind* KindOf(const EpilogueStep& step) {
  return std::ranges::find(kStepKinds, step.operation(), &StepKind::operation);
}

template <typename... Args>
absl::Status BadStep(int number, fmt::format_string<Args...> format, Args&&... args) {
  return absl::InvalidArgumentError(fmt::format("step {} of the epilogue ", number) +
                                    fmt::format(format, std::forward<Args>(args)...));
}

// Returns the expression for the step's value, and counts what it reads and writes. A store's value
// is its operand's.
absl::StatusOr<std::string> AddStep(int number, const EpilogueStep& step, Epilogue& epilogue) {
  const StepKind* kind = KindOf(step);
  if (kind == std::end(kStepKinds)) return BadStep(number, "is not one that this daemon knows");
  if (step.operands_size() != kind->operands) {
    return BadStep(number, "has {} operands, and needs {}", step.operands_size(), kind->operands);
  }
  for (const int operand : step.operands()) {
    if (operand < 0 || operand >= number) {
      return BadStep(number, "reads step {}, which does not come before it", operand);
    }
  }
  const auto bits = std::bit_cast<uint32_t>(step.constant());
  if (bits != 0 && kind->operation != EpilogueStep::CONSTANT) {
    return BadStep(number, "has a constant, but is no CONSTANT");
  }

  const std::string operands = fmt::format("v{}", fmt::join(step.operands(), ", v"));
  if (!kind->function.empty()) return fmt::format("{}({})", kind->function, operands);
  switch (kind->operation) {
    case EpilogueStep::CONSTANT:
      return fmt::format("__uint_as_float({:#x}u)", bits);
    case EpilogueStep::STORE:
      if (epilogue.stores == cuda::kMaxStores) {
        return BadStep(number, "is one STORE more than the limit of {}", cuda::kMaxStores);
      }
      return fmt::format("results.stores[{}] = {}", epilogue.stores++, operands);
    case EpilogueStep::STORE_COLUMN_SUMS:
      if (epilogue.sums_columns) return BadStep(number, "is a second STORE_COLUMN_SUMS");
      epilogue.sums_columns = true;
      return "results.term = " + operands;
    default:
      if (epilogue.loads.size() == cuda::kMaxLoads) {
        return BadStep(number, "is one load more than the limit of {}", cuda::kMaxLoads);
      }
      epilogue.loads.push_back(kind->operation);
      return fmt::format("inputs[{}]", epilogue.loads.size() - 1);
  }
}

// For a valid list. The compiler drops the steps that no store needs.
int CountInstructions(const EpilogueSteps& steps) {
  std::vector<bool> is_needed(steps.size() + 1);
  int instructions = 0;
  for (int number = steps.size(); number > 0; --number) {
    const EpilogueStep& step = steps[number - 1];
    if (!is_needed[number] && step.operation() < EpilogueStep::STORE) continue;
    instructions += KindOf(step)->instructions;
    for (const int operand : step.operands()) is_needed[operand] = true;
  }
  return instructions;
}

absl::Status ParseStep(int number, const std::vector<std::string>& words, EpilogueStep& step) {
  EpilogueStep::Operation operation;
  if (!EpilogueStep::Operation_Parse(absl::AsciiStrToUpper(words[0]), &operation)) {
    return BadStep(number, "is {}, which is no operation", Quote(words[0]));
  }
  step.set_operation(operation);
  if (operation == EpilogueStep::CONSTANT) {
    float value = 0;
    if (words.size() != 2 || !absl::SimpleAtof(words[1], &value)) {
      return BadStep(number, "is a constant, and needs one number");
    }
    step.set_constant(value);
    return absl::OkStatus();
  }
  for (size_t i = 1; i < words.size(); ++i) {
    int operand = 0;
    if (!absl::SimpleAtoi(words[i], &operand)) {
      return BadStep(number, "reads {}, which is not the number of a step", Quote(words[i]));
    }
    step.add_operands(operand);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Epilogue> Epilogue::From(const EpilogueSteps& steps) {
  if (steps.size() > kMaxSteps) {
    return absl::InvalidArgumentError(
        fmt::format("the epilogue has {} steps, and the limit is {}", steps.size(), kMaxSteps));
  }
  Epilogue epilogue;
  for (int number = 1; number <= steps.size(); ++number) {
    KC_ASSIGN_OR_RETURN(const std::string value, AddStep(number, steps[number - 1], epilogue));
    epilogue.code += fmt::format("[[maybe_unused]] const float v{} = {}; ", number, value);
  }
  if (epilogue.stores == 0) return absl::InvalidArgumentError("the epilogue has no STORE");
  epilogue.instructions = CountInstructions(steps);
  return epilogue;
}

absl::StatusOr<EpilogueSteps> ParseEpilogue(std::string_view text) {
  EpilogueSteps steps;
  for (const auto line : absl::StrSplit(std::string(text), absl::ByAnyChar(";\n"))) {
    const std::vector<std::string> words =
        absl::StrSplit(line, absl::ByAnyChar(" ,\t\r"), absl::SkipEmpty());
    if (words.empty()) continue;
    EpilogueStep& step = *steps.Add();
    KC_RETURN_IF_ERROR(ParseStep(steps.size(), words, step));
  }
  return steps;
}

}  // namespace kerncache

#include "client/cli/tables/problems.h"

#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "client/cli/tables/csv.h"
#include "common/status.h"
#include "common/text.h"
#include "fmt/core.h"
#include "kernels/gemm.h"

namespace kerncache {
namespace {

absl::Status Unknown(std::string_view what, std::string_view value, std::string_view choices) {
  return absl::InvalidArgumentError(
      fmt::format("the {} is {}, and must be {}", what, Quote(value), choices));
}

absl::StatusOr<v1::Problem> WithDtype(const std::string& given) {
  const std::string name = absl::StrReplaceAll(
      absl::AsciiStrToLower(given),
      {{"torch.", ""}, {"float8_", ""}, {"e4m3fn", "e4m3"}, {"bfloat", "bf"}, {"float", "fp"}});
  std::string choices;
  for (const DataType& type : kDataTypes) {
    if (type.name == name) {
      v1::Problem problem;
      problem.set_dtype(type.id);
      problem.set_allow_tf32(type.tf32);
      problem.set_allow_reduced_precision_reduction(true);
      return problem;
    }
    if (!choices.empty()) choices += &type + 1 == std::end(kDataTypes) ? " or " : ", ";
    choices += type.name;
  }
  return Unknown("dtype", given, choices);
}

absl::StatusOr<v1::Matmul::Fp8::Scaling> ParseScaling(const std::string& name) {
  v1::Matmul::Fp8::Scaling scaling;
  if (v1::Matmul::Fp8::Scaling_Parse(absl::AsciiStrToUpper(name), &scaling)) return scaling;
  return Unknown("scaling", name, "tensor, row or block");
}

// Gemm::From() refuses these if the dtype is not FP8.
absl::Status AddFp8(const ProblemSpec& spec, v1::Matmul& matmul) {
  if (!spec.scaling.empty()) {
    KC_ASSIGN_OR_RETURN(const v1::Matmul::Fp8::Scaling scaling, ParseScaling(spec.scaling));
    matmul.mutable_fp8()->set_scaling(scaling);
  }
  if (!spec.b_dtype.empty()) {
    KC_ASSIGN_OR_RETURN(const v1::Problem b, WithDtype(spec.b_dtype));
    matmul.mutable_fp8()->set_b_dtype(b.dtype());
  }
  if (!spec.out_dtype.empty()) {
    KC_ASSIGN_OR_RETURN(const v1::Problem output, WithDtype(spec.out_dtype));
    matmul.mutable_fp8()->set_output_dtype(output.dtype());
  }
  if (spec.fast_accum) matmul.mutable_fp8()->set_fast_accumulation(true);
  return absl::OkStatus();
}

v1::Matmul::Operand Dense(int64_t rows, int64_t columns, bool transposed) {
  v1::Matmul::Operand operand;
  operand.set_row_stride(transposed ? 1 : columns);
  operand.set_column_stride(transposed ? rows : 1);
  operand.set_batch_stride(rows * columns);
  return operand;
}

absl::StatusOr<v1::Problem> Checked(const v1::Problem& problem) {
  KC_RETURN_IF_ERROR(Gemm::From(problem).status());
  return problem;
}

absl::StatusOr<v1::Problem> OnLine(const CsvRow& row, absl::StatusOr<v1::Problem> problem) {
  if (problem.ok()) return problem;
  return row.Error(Message(problem.status()));
}

absl::StatusOr<v1::Problem> MatmulInRow(const CsvRow& row, ProblemSpec spec) {
  KC_ASSIGN_OR_RETURN(spec.m, row.Number("m"));
  KC_ASSIGN_OR_RETURN(spec.n, row.Number("n"));
  KC_ASSIGN_OR_RETURN(spec.k, row.Number("k"));
  KC_ASSIGN_OR_RETURN(spec.batch, row.Number("batch", spec.batch));
  KC_ASSIGN_OR_RETURN(spec.dtype, row.Text("dtype", spec.dtype));
  KC_ASSIGN_OR_RETURN(spec.layout, row.Text("layout", spec.layout));
  KC_ASSIGN_OR_RETURN(spec.activation, row.Text("activation", spec.activation));
  KC_ASSIGN_OR_RETURN(spec.epilogue, row.Text("epilogue", spec.epilogue));
  KC_ASSIGN_OR_RETURN(spec.bias, row.Flag("bias", spec.bias));
  KC_ASSIGN_OR_RETURN(spec.groups, row.Number("groups", spec.groups));
  KC_ASSIGN_OR_RETURN(spec.k_groups, row.Number("k_groups", spec.k_groups));
  // Other types ignore these columns, unless a scaling shows that FP8 was meant.
  KC_ASSIGN_OR_RETURN(const std::string scaling, row.Text("scaling", spec.scaling));
  const absl::StatusOr<v1::Problem> typed = WithDtype(spec.dtype);
  if ((typed.ok() && DataTypeOf(*typed)->is_fp8()) || ParseScaling(scaling).ok()) {
    spec.scaling = scaling;
    KC_ASSIGN_OR_RETURN(spec.b_dtype, row.Text("b_dtype", spec.b_dtype));
    KC_ASSIGN_OR_RETURN(spec.out_dtype, row.Text("out_dtype", spec.out_dtype));
    KC_ASSIGN_OR_RETURN(spec.fast_accum, row.Flag("fast_accum", spec.fast_accum));
  }
  return OnLine(row, MakeProblem(spec));
}

absl::StatusOr<v1::Conv2dWeightGrad::Size> ReadSize(const CsvRow& row, std::string_view height,
                                                    std::string_view width,
                                                    std::optional<int> fallback = {}) {
  KC_ASSIGN_OR_RETURN(const int y, row.Number(height, fallback));
  KC_ASSIGN_OR_RETURN(const int x, row.Number(width, fallback));
  v1::Conv2dWeightGrad::Size size;
  size.set_height(y);
  size.set_width(x);
  return size;
}

absl::StatusOr<bool> IsChannelsLast(const CsvRow& row, const ProblemSpec& defaults) {
  const absl::StatusOr<std::string> layout = row.Text("layout", defaults.layout);
  KC_RETURN_IF_ERROR(layout.status());
  if (*layout == "nhwc") return true;
  if (*layout == "nchw" || *layout == ProblemSpec().layout) return false;
  return row.Error(Message(Unknown("layout", *layout, "nchw or nhwc")));
}

absl::StatusOr<v1::Problem> ConvInRow(const CsvRow& row, const ProblemSpec& defaults) {
  KC_ASSIGN_OR_RETURN(const std::string dtype, row.Text("dtype", defaults.dtype));
  KC_ASSIGN_OR_RETURN(const bool channels_last, IsChannelsLast(row, defaults));
  KC_ASSIGN_OR_RETURN(v1::Problem problem, OnLine(row, WithDtype(dtype)));
  KC_ASSIGN_OR_RETURN(const int batch, row.Number("batch"));
  KC_ASSIGN_OR_RETURN(const int in_channels, row.Number("c_in"));
  KC_ASSIGN_OR_RETURN(const int out_channels, row.Number("c_out"));
  v1::Conv2dWeightGrad& conv = *problem.mutable_conv2d_weight_grad();
  conv.set_batch(batch);
  conv.set_in_channels(in_channels);
  conv.set_out_channels(out_channels);
  conv.set_channels_last(channels_last);
  const std::string_view pad = row.cells.contains("padding") ? "padding" : "pad";
  KC_ASSIGN_OR_RETURN(*conv.mutable_input(), ReadSize(row, "h", "w"));
  KC_ASSIGN_OR_RETURN(*conv.mutable_filter(), ReadSize(row, "r", "s"));
  KC_ASSIGN_OR_RETURN(*conv.mutable_stride(), ReadSize(row, "stride", "stride", 1));
  KC_ASSIGN_OR_RETURN(*conv.mutable_padding(), ReadSize(row, pad, pad, 0));
  KC_ASSIGN_OR_RETURN(*conv.mutable_dilation(), ReadSize(row, "dilation", "dilation", 1));
  return OnLine(row, Checked(problem));
}

absl::StatusOr<v1::Config> ReadConfig(const CsvRow& row) {
  v1::Config config;
  KC_ASSIGN_OR_RETURN(const std::string name, row.Text("family", "mma"));
  v1::Config::Family family;
  if (!v1::Config::Family_Parse(absl::AsciiStrToUpper(name), &family)) {
    return row.Error(Message(Unknown("family", name, "mma, wgmma, fp8 or grouped")));
  }
  config.set_family(family);

  const google::protobuf::Descriptor& fields = *v1::Config::descriptor();
  for (int i = 0; i < fields.field_count(); ++i) {
    const google::protobuf::FieldDescriptor* field = fields.field(i);
    if (field->type() == field->TYPE_BOOL) {
      KC_ASSIGN_OR_RETURN(const bool flag, row.Flag(field->name(), false));
      v1::Config::GetReflection()->SetBool(&config, field, flag);
    } else if (field->type() == field->TYPE_INT32) {
      const bool required = field->name().starts_with("block_");
      KC_ASSIGN_OR_RETURN(const int number,
                          row.Number(field->name(), required ? std::nullopt : std::optional(0)));
      v1::Config::GetReflection()->SetInt32(&config, field, number);
    }
  }
  return config;
}

}  // namespace

absl::StatusOr<v1::Problem> MakeProblem(const ProblemSpec& spec) {
  KC_ASSIGN_OR_RETURN(v1::Problem problem, WithDtype(spec.dtype));
  const std::string layout = absl::AsciiStrToLower(spec.layout);
  if (layout != "nn" && layout != "nt" && layout != "tn" && layout != "tt") {
    return Unknown("layout", spec.layout, "nn, nt, tn or tt");
  }
  v1::Matmul::Activation activation;
  if (!v1::Matmul::Activation_Parse(absl::AsciiStrToUpper(spec.activation), &activation)) {
    return Unknown("activation", spec.activation, "none, relu, gelu, gelu_tanh or silu");
  }
  v1::Matmul& matmul = *problem.mutable_matmul();
  matmul.set_m(spec.m);
  matmul.set_n(spec.n);
  matmul.set_k(spec.k);
  matmul.set_batch(spec.batch);
  matmul.set_bias(spec.bias);
  matmul.set_activation(activation);
  KC_ASSIGN_OR_RETURN(*matmul.mutable_epilogue(), ParseEpilogue(spec.epilogue));
  matmul.set_m_groups(spec.groups);
  matmul.set_k_groups(spec.k_groups);
  KC_RETURN_IF_ERROR(AddFp8(spec, matmul));
  KC_RETURN_IF_ERROR(Checked(problem).status());  // Before the sizes are multiplied.
  *matmul.mutable_a() = Dense(spec.m, spec.k, layout[0] == 't');
  *matmul.mutable_b() = Dense(spec.k, spec.n, layout[1] == 't');
  return problem;
}

absl::Status ParseShape(std::string_view text, ProblemSpec& spec) {
  const std::vector<std::string> parts = absl::StrSplit(
      absl::StrReplaceAll(AbslView(text), {{"X", "x"}, {"×", "x"}, {"*", "x"}}), 'x');
  if (parts.size() == 3 && absl::SimpleAtoi(parts[0], &spec.m) &&
      absl::SimpleAtoi(parts[1], &spec.n) && absl::SimpleAtoi(parts[2], &spec.k)) {
    return absl::OkStatus();
  }
  return Unknown("shape", text, "MxNxK, such as 4096x4096x4096");
}

absl::StatusOr<std::vector<v1::Problem>> ParseProblems(std::string_view csv,
                                                       const ProblemSpec& defaults) {
  absl::StatusOr<std::vector<CsvRow>> rows = ParseCsv(csv, {"c_in", "c_out"});
  const bool convolutions = !absl::IsNotFound(rows.status());
  if (!convolutions) rows = ParseCsv(csv, {"m", "n", "k"});
  if (!rows.ok()) return absl::InvalidArgumentError(rows.status().message());

  std::vector<v1::Problem> problems;
  for (const CsvRow& row : *rows) {
    KC_ASSIGN_OR_RETURN(problems.emplace_back(),
                        convolutions ? ConvInRow(row, defaults) : MatmulInRow(row, defaults));
  }
  return problems;
}

absl::StatusOr<std::vector<v1::Config>> ParseConfigs(std::string_view csv) {
  const absl::StatusOr<std::vector<CsvRow>> rows =
      ParseCsv(csv, {"BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K"});
  if (!rows.ok()) return absl::InvalidArgumentError(rows.status().message());
  std::vector<v1::Config> configs;
  for (const CsvRow& row : *rows) {
    KC_ASSIGN_OR_RETURN(configs.emplace_back(), ReadConfig(row));
  }
  return configs;
}

}  // namespace kerncache

#include <cstring>
#include <random>
#include <string>
#include <vector>

#include "client/cli/tables/problems.h"
#include "common/status.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "kernels/launch/plan.h"
#include "kernels/mma/arguments.h"
#include "kernels/names.h"
#include "kernels/plan.h"
#include "kernels/presets.h"
#include "kernels/space.h"
#include "kernels/wgmma/arguments.h"
#include "server/tuner/compiler.h"
#include "tests/support/cubin_memory.h"

namespace kerncache {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr Device kA100 = {80, 108, 166'912, 2.0e6};
constexpr Device kH100 = {90, 132, 232'448, 3.35e6};

Gemm GemmOf(const ProblemSpec& spec) { return *Gemm::From(*MakeProblem(spec)); }

Gemm Gradient(const std::string& row) {
  const std::string header = "batch,c_in,h,w,c_out,r,s,stride,pad,dtype,layout\n";
  return *Gemm::From(ParseProblems(header + row, {})->front());
}

// The names of what a file holds, or the error.
std::vector<std::string> Problems(std::string_view csv) {
  const absl::StatusOr<std::vector<v1::Problem>> problems = ParseProblems(csv, {});
  if (!problems.ok()) return {std::string(Message(problems.status()))};
  std::vector<std::string> names;
  for (const v1::Problem& problem : *problems) names.push_back(ProblemName(problem));
  return names;
}

TEST(Tables, ReadFilesAsPeopleSaveThem) {
  for (const std::string_view csv : {
           "m,n,k\n1,2,3\n40,50,60\n",
           "\uFEFFM;N;K\r\n1;2;3\r\n;;\r\n40,0;50;60",
           "Our shapes, by layer\n\nnote\t K \tN\tM\n\"a\tb\"\t3\t2\t1\n# "
           "off\n\t60\t50\t4.0e1\nTotal\t63\t52\t41\n",
           "m,n,k,dtype,\r1,2,3,torch.bfloat16,\rm,n,k,dtype,\r\"40\",50,60,,\r",
       }) {
    EXPECT_THAT(Problems(csv), ElementsAre("1x2x3 bf16 nt", "40x50x60 bf16 nt")) << csv;
  }
  EXPECT_THAT(Problems("m,n,k,batch,dtype,layout,bias,activation\n2,3,4,5,TF32,TN,yes,GELU"),
              ElementsAre("2x3x4 tf32 tn batch=5 +bias gelu"));
  EXPECT_THAT(
      Problems("Groups;K groups;m;n;k;dtype;Scaling;b_dtype;out_dtype;fast-accum\n"
               "8;;2;3;4;torch.float8_e4m3fn;Block;;;\n"
               ";5;2;3;4;E5M2;row;e4m3;float32;yes\n"
               "8;;2;3;4;bf16;none;;;\n"),
      ElementsAre("2x3x4 e4m3 nt groups=8 scaling=block",
                  "2x3x4 e5m2 nt k-groups=5 scaling=row b-dtype=e4m3 out-dtype=fp32 fast-accum",
                  "2x3x4 bf16 nt groups=8"));
}

TEST(Tables, NameWhatIsWrong) {
  for (const auto& [csv, message] : std::vector<std::pair<std::string, std::string>>{
           {"m,n\n1,2\n", "no row names the columns m, n, k"},
           {"m,n,k\n", "no rows below the header"},
           {"m,n,k\n\n1,2\n", "line 3: k is missing"},
           {"m;n;k\n1.000;2;3\n", "line 2: m is '1.000'"},
           {"m,n,k\n4,096,2,3\n", "line 2: there are more cells"},
           {"m,n,k,K\n1,2,3,4\n", "two columns are named k"},
           {"m,n,k\n#DIV/0!,2,3\n4,5,6\n", "line 2: m is '#div/0!'"},
           {"m,n,k\n#N/A,2,3\n4,5,6\n", "line 2: m is '#n/a'"},
           {"m,n,k\n-1,2,3\n", "line 2: m is -1"},
           {"m,n,k,bias\n1,2,3,maybe\n", "write true or false"},
           {"m,n,k,dtype,scaling\n1,2,3,e4m3,rows\n", "line 2: the scaling is 'rows'"},
           {"m,n,k,dtype,out_dtype\n1,2,3,e4m3,e4m3\n",
            "output's dtype must be BF16, FP16 or FP32"},
           {"m,n,k,scaling\n1,2,3,block\n", "line 2: scales need the dtype E4M3 or E5M2"},
           {"m,n,k,groups\n1,2,3,1025\n", "the number of groups is 1025"},
           {"m,n,k,groups\n1,2,3,-1\n", "the number of groups is -1"},
           {"m,n,k,groups,k_groups\n1,2,3,4,5\n", "m or k, but not both"},
           {"m,n,k,groups,dtype\n1,2,3,4,fp32\n", "groups need 16-bit or FP8 operands"},
           {std::string("m\0,\0n\0", 6), "not UTF-8"},
       }) {
    EXPECT_THAT(Problems(csv), ElementsAre(HasSubstr(message)));
  }
}

TEST(Tables, ReadConfigsByEitherName) {
  const auto triton = ParseConfigs(
      "preset,BLOCK_SIZE_M,BLOCK_SIZE_N,BLOCK_SIZE_K,GROUP_SIZE_M,num_warps,num_stages\n"
      "mma,64,32,16,8,4,5\n");
  EXPECT_EQ(ConfigName(triton->at(0)), "mma 64x32x16 warps=4 stages=5 group=8");
  const auto ours = ParseConfigs("family,block_m,block_n,block_k,ping_pong\nwgmma,128,96,64,true");
  EXPECT_EQ(ConfigName(ours->at(0)), "wgmma 128x96x64 ping-pong");
}

void ExpectWithinBounds(const v1::Plan& plan, const Device& device) {
  for (const v1::Plan::Step& step : plan.steps()) {
    EXPECT_GT(step.grid(), 0);
    EXPECT_EQ(step.grid() % step.cluster(), 0);
    EXPECT_LE(step.shared_memory(), device.shared_memory);
    for (const v1::Plan::Patch& patch : step.patches()) {
      const auto need =
          std::ranges::find(plan.requirements(), patch.buffer(), &v1::Plan::Requirement::buffer);
      ASSERT_NE(need, plan.requirements().end());
      EXPECT_LT(patch.buffer_offset(), need->size());
      if (!patch.has_tensor_map()) continue;

      const v1::Plan::TensorMap& map = patch.tensor_map();
      uint64_t end =
          map.sizes(0) *
          std::ranges::find(kDataTypes, map.data_type(), &DataType::tensor_map_type)->size;
      for (int i = 0; i < map.strides_size(); ++i) {
        EXPECT_EQ(map.strides(i) % 16, 0);
        end += (map.sizes(i + 1) - 1) * map.strides(i);
      }
      EXPECT_LE(patch.buffer_offset() + end, need->size());
      EXPECT_EQ(need->alignment() % 16, 0);
      EXPECT_LE(std::ranges::max(map.box()), 256);
    }
  }
}

TEST(Plans, ExistForEveryProblemAndStayWithinTheirBuffers) {
  std::mt19937 random(1);
  const auto size = [&]() -> int64_t { return 1 + random() % (1 << random() % 14); };
  for (int i = 0; i < 300; ++i) {
    v1::Problem problem =
        *MakeProblem({.m = size(),
                      .n = size(),
                      .k = size(),
                      .batch = 1 + i % 7 / 6 * size(),
                      .dtype = std::vector{"bf16", "fp16", "fp32", "tf32"}[random() % 4],
                      .layout = std::vector{"nn", "nt", "tn", "tt"}[random() % 4],
                      .bias = i % 2 == 0});
    v1::Matmul::Operand& a = *problem.mutable_matmul()->mutable_a();
    if (i % 3 == 0) a.set_row_stride(random() % 4 * 8 * size());
    a.set_misaligned(i % 5 == 0);
    SCOPED_TRACE(ProblemName(problem));

    const Gemm gemm = *Gemm::From(problem);
    EXPECT_EQ(Gemm::From(gemm.problem)->problem.DebugString(), gemm.problem.DebugString());
    const Device& device = i % 4 == 0 ? kA100 : kH100;
    const std::vector<Tiling> tilings = RankedTilings(gemm, device);
    ASSERT_FALSE(tilings.empty());
    ExpectWithinBounds(DraftPlan(gemm, device, tilings.front()).plan, device);
    ExpectWithinBounds(DraftPlan(gemm, device, tilings[random() % tilings.size()]).plan, device);
  }
}

ProblemSpec RandomFp8OrGrouped(std::mt19937& random) {
  const auto size = [&]() -> int64_t { return 1 + random() % (1 << random() % 14); };
  const auto pick = [&](std::vector<std::string> words) { return words[random() % words.size()]; };
  ProblemSpec spec = {.m = size(), .n = size(), .k = size()};
  const int kind = random() % 5;
  if (kind > 0) (kind % 2 == 0 ? spec.groups : spec.k_groups) = 1 + size() % 1024;
  if (kind >= 3) {
    spec.layout = pick({"nn", "nt", "tn", "tt"});
    return spec;
  }
  spec.dtype = pick({"e4m3", "e5m2"});
  spec.scaling = pick({"tensor", "row", "block"});
  spec.out_dtype = pick({"bf16", "fp16", "fp32"});
  spec.fast_accum = random() % 2 == 0;
  spec.bias = kind == 0 && random() % 2 == 0;
  return spec;
}

TEST(Plans, WithScalesOrGroupsExistOnlyForSm90) {
  std::mt19937 random(3);
  for (int i = 0; i < 200; ++i) {
    const Gemm gemm = GemmOf(RandomFp8OrGrouped(random));
    SCOPED_TRACE(ProblemName(gemm.problem));
    EXPECT_EQ(Gemm::From(gemm.problem)->problem.DebugString(), gemm.problem.DebugString());
    EXPECT_TRUE(RankedTilings(gemm, kA100).empty());
    const std::vector<Tiling> tilings = RankedTilings(gemm, kH100);
    ASSERT_FALSE(tilings.empty());
    ExpectWithinBounds(DraftPlan(gemm, kH100, tilings[random() % tilings.size()]).plan, kH100);
  }
}

// What the kernel makes of them is the same: a group of tiles is never higher than the matrix, and
// a helper's spare blocks do nothing.
v1::Plan::Step Essentials(v1::Plan::Step step) {
  if (step.entry_point() != "multiply") step.clear_grid();
  step.clear_early_start();
  const auto clear = [&](size_t offset) { step.mutable_argument()->replace(offset, 4, 4, '\0'); };
  if (step.entry_point() == "pack") {
    clear(offsetof(cuda::Copy, blocks));
    clear(sizeof(cuda::Copy) + offsetof(cuda::Copy, blocks));
  } else if (step.argument().size() == sizeof(cuda::MmaArguments)) {
    clear(offsetof(cuda::MmaArguments, schedule.group_m));
  } else if (step.entry_point() == "multiply") {
    clear(offsetof(cuda::WgmmaArguments, schedule.group_m));
    clear(offsetof(cuda::WgmmaArguments, tile_counter));
    // These only tune the use of L2.
    clear(offsetof(cuda::WgmmaArguments, tma_a.evict_first));
    clear(offsetof(cuda::WgmmaArguments, tma_b.evict_first));
  }
  for (v1::Plan::Patch& patch : *step.mutable_patches()) patch.clear_buffer_offset();
  return step;
}

int64_t Evaluate(const v1::Plan::Formula& f, int64_t size, int64_t plain) {
  return launch::Formula{f.divisor(), f.multiplier(), f.addend(), f.limit()}.At(size, plain);
}

// Returns the plain plan for one size of the range of `gemm`.
v1::Plan FillIn(v1::Plan plan, const Gemm& gemm, int64_t size) {
  *plan.mutable_problem() = gemm.At(size).problem;
  for (v1::Plan::Requirement& need : *plan.mutable_requirements()) {
    need.set_size(Evaluate(need.open_size(), size, need.size()));
  }
  for (v1::Plan::Step& step : *plan.mutable_steps()) {
    step.set_grid(Evaluate(step.open_grid(), size, step.grid()));
    for (const v1::Plan::Word& word : step.open_words()) {
      const int32_t value = Evaluate(word.value(), size, 0);
      std::memcpy(step.mutable_argument()->data() + word.argument_offset(), &value, sizeof(value));
    }
    for (v1::Plan::Patch& patch : *step.mutable_patches()) {
      if (!patch.has_tensor_map()) continue;
      v1::Plan::TensorMap& map = *patch.mutable_tensor_map();
      map.set_sizes(1, Evaluate(map.open_size(), size, map.sizes(1)));
      map.set_box(1, Evaluate(map.open_box(), size, map.box(1)));
      map.clear_open_size();
      map.clear_open_box();
    }
    step.clear_open_grid();
    step.clear_open_words();
  }
  return plan;
}

TEST(Plans, ForARangeGiveThePlanOfEachSize) {
  std::mt19937 random(2);
  const auto size = [&]() -> int64_t { return 9 + random() % (1 << random() % 13); };
  for (int i = 0; i < 200; ++i) {
    const bool along_m = i % 3 != 0;
    const int multiple = i % 4 == 0 ? 1 : 8;
    const int64_t most = size();
    v1::Problem problem = *MakeProblem({.m = along_m ? most : RoundUp(size(), multiple),
                                        .n = RoundUp(size(), multiple),
                                        .k = along_m ? RoundUp(size(), multiple) : most,
                                        .dtype = along_m && i % 5 == 0 ? "tf32" : "bf16",
                                        .layout = !along_m     ? "tn"
                                                  : i % 2 == 0 ? "nt"
                                                               : "nn",
                                        .bias = i % 7 == 0});
    const int64_t least = most / 4;
    along_m ? problem.mutable_matmul()->set_least_m(least)
            : problem.mutable_matmul()->set_least_k(least);
    const Gemm range = *Gemm::From(problem);
    const Device& device = i % 8 == 7 ? kA100 : kH100;
    const std::vector<Tiling> tilings = RankedTilings(range, device);
    ASSERT_FALSE(tilings.empty()) << ProblemName(problem);
    const Tiling& tiling = tilings[random() % tilings.size()];
    const v1::Plan open = DraftPlan(range, device, tiling).plan;
    EXPECT_EQ(open.version(), 2);

    for (const int64_t at :
         {least, least + static_cast<int64_t>(random() % (most - least)), most}) {
      SCOPED_TRACE(
          fmt::format("{} at {}, {}", ProblemName(problem), at, ConfigName(tiling.config)));
      const v1::Plan filled = FillIn(open, range, at);
      ExpectWithinBounds(filled, device);
      const Gemm one = range.At(at);
      const Draft exact = DraftPlan(one, device, *Tiling::From(one, device, tiling.config));
      ASSERT_EQ(filled.steps_size(), exact.plan.steps_size());
      for (int s = 0; s < filled.steps_size(); ++s) {
        EXPECT_GE(filled.steps(s).grid(), exact.plan.steps(s).grid());
        EXPECT_EQ(Essentials(filled.steps(s)).DebugString(),
                  Essentials(exact.plan.steps(s)).DebugString());
      }
    }
  }
}

TEST(Plans, AreSensitiveToPdlIfTheyLeaveMuchOfTheGpuFree) {
  const Gemm decode = GemmOf({.m = 8, .n = 4096, .k = 4096});
  const auto is_sensitive = [&](std::string_view row) {
    const auto configs = ParseConfigs(fmt::format(
        "family,block_m,block_n,block_k,swap_operands,num_stages,cluster_k\nwgmma,64,8,128,true,{}",
        row));
    return Tiling::From(decode, kH100, configs->at(0))->IsSensitiveToPdl(kH100);
  };
  EXPECT_TRUE(is_sensitive("9,1"));   // 64 blocks.
  EXPECT_TRUE(is_sensitive("6,2"));   // 128, but two fit on a multiprocessor.
  EXPECT_FALSE(is_sensitive("9,2"));  // 128, and only one does.
}

constexpr char kEveryStep[] =
    "load_tile; load_row; load_column; constant -0.5; add 0 1; subtract 5 2; multiply 6 3;"
    "divide 7 4; maximum 8 1; if_positive 1 9 4; tanh 10; exp 11; erf 12; sigmoid 13; round 14;"
    "store 15; store_column_sums 15";

// The problem's name, or the error.
std::string WithEpilogue(const std::string& epilogue, ProblemSpec spec = {.m = 8, .n = 8, .k = 8}) {
  spec.epilogue = epilogue;
  const absl::StatusOr<v1::Problem> problem = MakeProblem(spec);
  return problem.ok() ? ProblemName(*problem) : std::string(Message(problem.status()));
}

TEST(Epilogues, HaveOneNameHoweverTheyAreWritten) {
  const std::string name = WithEpilogue("constant 2; add 0 1; store 2");
  EXPECT_THAT(name, StartsWith("8x8x8 bf16 nt epilogue="));
  EXPECT_EQ(name, WithEpilogue(" CONSTANT 2.0\r\n Add 0, 1;;\tstore 2;"));
  EXPECT_NE(name, WithEpilogue("constant 3; add 0 1; store 2"));
}

TEST(Epilogues, NameWhatIsWrong) {
  std::string too_long = "store 0";
  for (int i = 0; i < 64; ++i) too_long += "; exp 0";
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {"exp 0; gelu 1", "step 2 of the epilogue is 'gelu', which is no operation"},
           {"operation_unspecified", "step 1 of the epilogue is not one that this daemon knows"},
           {"add 0; store 1", "step 1 of the epilogue has 1 operands, and needs 2"},
           {"store 1", "reads step 1, which does not come before it"},
           {"store -1", "reads step -1"},
           {"store 0);exit(", "reads '0)', which is not the number of a step"},
           {"constant; store 1", "needs one number"},
           {"exp 0", "has no STORE"},
           {"store 0; store 0; store 0; store 0", "step 4 of the epilogue is one STORE more"},
           {"load_row; load_row; load_tile; load_row", "step 4 of the epilogue is one load more"},
           {"store_column_sums 0; store_column_sums 0", "a second STORE_COLUMN_SUMS"},
           {too_long, "has 65 steps, and the limit is 64"},
       }) {
    EXPECT_THAT(WithEpilogue(text), HasSubstr(message));
  }
  EXPECT_THAT(WithEpilogue("store 0", {.m = 8, .n = 9, .k = 8}), HasSubstr("a multiple of 8"));
  EXPECT_THAT(WithEpilogue("store 0", {.m = 8, .n = 8, .k = 0}), HasSubstr("not empty"));
  EXPECT_THAT(WithEpilogue("store 0", {.m = 8, .n = 8, .k = 8, .bias = true}), HasSubstr("bias"));
}

TEST(Epilogues, HaveConfigsAtEverySize) {
  std::mt19937 random(5);
  for (int i = 0; i < 40; ++i) {
    const auto size = [&]() -> int64_t { return 1 + random() % (2 << random() % 14); };
    const Gemm gemm = GemmOf({.m = size(), .n = 8 * size(), .k = size(), .epilogue = kEveryStep});
    const std::vector<Tiling> tilings = RankedTilings(gemm, kH100);
    ASSERT_FALSE(tilings.empty()) << ProblemName(gemm.problem);
    EXPECT_EQ(tilings.back().config.family(), v1::Config::FUSED);
  }
}

// Compiles with the real NVRTC, which needs no GPU.
class Compiles : public testing::Test {
 protected:
  void SetUp() override {
    if (!KERNCACHE_CUDA_FOUND) GTEST_SKIP() << "needs CUDA";
  }

  void TearDown() override {
    for (const auto& [name, cubin] : cubins_) {
      EXPECT_THAT(cubin.get().value_or(cubin.get().status().ToString()), StartsWith("\177ELF"))
          << name;
    }
  }

  void Add(const Gemm& gemm, const Device& device, const Tiling& tiling) {
    for (const Kernel& kernel : DraftPlan(gemm, device, tiling).kernels) {
      const std::optional<tuner::Cubin> known = compiler_.Find(kernel);
      if (!known) cubins_.emplace_back(ConfigName(tiling.config), compiler_.Compile(kernel));
    }
  }

  tuner::CubinMemory memory_;
  tuner::NvrtcPool pool_{4};
  tuner::Compiler compiler_{&pool_, memory_.storage()};
  std::vector<std::pair<std::string, tuner::Cubin>> cubins_;
};

TEST_F(Compiles, EveryPresetConfig) {
  const Gemm matmul = GemmOf({.m = 4096, .n = 4096, .k = 4096});
  const Gemm gradient = Gradient("32,64,56,56,64,3,3,1,1,fp16,nchw");
  for (const auto& [name, gemm] : {std::pair("mma", matmul), std::pair("conv2d-bwd", gradient)}) {
    for (const v1::Config& config : *Preset(name)) {
      EXPECT_TRUE(Tiling::From(gemm, kH100, config).ok()) << ConfigName(config);
      const Device& device = Tiling::From(gemm, kA100, config).ok() ? kA100 : kH100;
      Add(gemm, device, *Tiling::From(gemm, device, config));
    }
  }
  EXPECT_EQ(Preset("mma")->size() + Preset("conv2d-bwd")->size(), 31);
}

TEST_F(Compiles, ASampleWithScalesOrGroups) {
  std::mt19937 random(4);
  for (int i = 0; i < 16; ++i) {
    const Gemm gemm = GemmOf(RandomFp8OrGrouped(random));
    const std::vector<Tiling> tilings = RankedTilings(gemm, kH100);
    Add(gemm, kH100, tilings[random() % tilings.size()]);
    if (i % 4 == 0) cubins_.emplace_back("harness", compiler_.Compile(HarnessKernel(gemm, kH100)));
  }
}

TEST_F(Compiles, AnEpilogueAndItsHarness) {
  const Gemm gemm = GemmOf({.m = 1000, .n = 512, .k = 512, .epilogue = kEveryStep});
  Add(gemm, kH100, RankedTilings(gemm, kH100).front());
  cubins_.emplace_back("harness", compiler_.Compile(HarnessKernel(gemm, kH100)));
}

TEST_F(Compiles, ASampleOfTheSearchSpace) {
  std::mt19937 random(1);
  for (const Gemm& gemm : {
           GemmOf({.m = 4096, .n = 4096, .k = 4096}),
           GemmOf({.m = 16, .n = 4096, .k = 4096, .dtype = "fp16", .activation = "silu"}),
           GemmOf({.m = 128, .n = 1152, .k = 25088, .layout = "tn", .bias = true}),
           GemmOf({.m = 2047, .n = 2047, .k = 511, .layout = "nn", .activation = "gelu"}),
           GemmOf({.m = 512, .n = 512, .k = 512, .dtype = "tf32", .layout = "tt"}),
           GemmOf({.m = 512, .n = 511, .k = 512, .dtype = "fp32", .activation = "relu"}),
           Gradient("32,64,56,56,64,3,3,1,1,bf16,nhwc"),
           Gradient("8,3,224,224,64,7,7,2,3,tf32,nchw"),
       }) {
    for (const Device& device : {kH100, kH100, kH100, kA100}) {
      const std::vector<Tiling> tilings = RankedTilings(gemm, device);
      Add(gemm, device, tilings[random() % tilings.size()]);
      cubins_.emplace_back("harness", compiler_.Compile(HarnessKernel(gemm, device)));
    }
  }
}

}  // namespace
}  // namespace kerncache

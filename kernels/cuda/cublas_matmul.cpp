// cuBLASLt computes D = alpha · A · B + beta · C + bias. Its A and B are our left and right.
#include "kernels/cuda/cublas_matmul.h"

#include <array>
#include <cstdlib>
#include <numeric>

#include "kernels/core/column_major.h"
#include "kernels/cuda/cublas_faults.h"
#include "kernels/cuda/status.h"
#include "kernels/products/epilogue.h"

namespace ddpm::cuda {
namespace {

constexpr uint64_t kCublasWorkspaceLimit = 32 << 20;

void check_cublas(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  forget_last_error();
  fail("cuBLASLt could not {}: {}", action, cublasLtGetStatusString(status));
}

// The three kinds of descriptor each have their own `set`. The value's size must be the documented.
template <class Descriptor, class Attribute, class Value>
void set_cublas(cublasStatus_t (*set)(Descriptor*, Attribute, const void*, size_t),
                const std::shared_ptr<Descriptor>& descriptor, Attribute attribute, Value value) {
  check_cublas(set(descriptor.get(), attribute, &value, sizeof value), "set an attribute");
}

cudaDataType cublas_type(DType type) {
  return type == DType::bf16 ? CUDA_R_16BF : type == DType::f16 ? CUDA_R_16F : CUDA_R_32F;
}

std::shared_ptr<cublasLtMatrixLayoutOpaque_t> describe_matrix(const ColumnMajorMatrix& matrix,
                                                              DType type, int64_t batch) {
  cublasLtMatrixLayout_t created = nullptr;
  check_cublas(cublasLtMatrixLayoutCreate(&created, cublas_type(type), matrix.rows, matrix.columns,
                                          matrix.leading),
               "describe a matrix");
  std::shared_ptr<cublasLtMatrixLayoutOpaque_t> layout(created, cublasLtMatrixLayoutDestroy);
  if (batch > 1) {
    set_cublas(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
               static_cast<int32_t>(batch));
    set_cublas(cublasLtMatrixLayoutSetAttribute, layout,
               CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  }
  return layout;
}

// What cuBLASLt needs to know of a problem, whichever algorithm runs it.
struct CublasProduct {
  MatmulProblem problem;
  bool bias_fused;
  std::shared_ptr<const CublasHandles> handles;
  std::shared_ptr<cublasLtMatmulDescOpaque_t> operation;
  std::shared_ptr<cublasLtMatrixLayoutOpaque_t> left, right, result;

  void set_bias(const void* bias) const {
    set_cublas(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  }
};

CublasProduct describe_product(const MatmulProblem& problem, Precision precision, bool bias_fused,
                               const std::shared_ptr<const CublasHandles>& handles) {
  const bool tf32 = problem.input_type == DType::f32 && precision != Precision::fp32;
  cublasLtMatmulDesc_t created = nullptr;
  check_cublas(cublasLtMatmulDescCreate(
                   &created, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F),
               "describe a product");
  const std::shared_ptr<cublasLtMatmulDescOpaque_t> operation(created, cublasLtMatmulDescDestroy);

  const ColumnMajorProduct matrices(problem);
  set_cublas(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSA,
             int32_t{matrices.left.transposed ? CUBLAS_OP_T : CUBLAS_OP_N});
  set_cublas(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSB,
             int32_t{matrices.right.transposed ? CUBLAS_OP_T : CUBLAS_OP_N});
  if (bias_fused) {
    set_cublas(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_EPILOGUE,
               uint32_t{CUBLASLT_EPILOGUE_BIAS});
    set_cublas(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE,
               int32_t{cublas_type(problem.output_type)});
  }
  return {.problem = problem,
          .bias_fused = bias_fused,
          .handles = handles,
          .operation = operation,
          .left = describe_matrix(matrices.left, problem.input_type, problem.batch),
          .right = describe_matrix(matrices.right, problem.input_type, problem.batch),
          .result = describe_matrix(matrices.result, problem.output_type, problem.batch)};
}

class CublasPlan final : public MatmulPlan {
 public:
  CublasPlan(CublasProduct product, const cublasLtMatmulHeuristicResult_t& choice)
      : product_(std::move(product)), choice_(choice) {}

  size_t workspace_bytes() const override { return choice_.workspaceSize; }
  int launches() const override { return product_.problem.bias && !product_.bias_fused ? 2 : 1; }
  double extra_bytes() const override {
    const MatmulProblem& p = product_.problem;
    return (launches() - 1) * 2.0 * p.batch * p.m * p.n * size_of(p.output_type);
  }

  void run(const MatmulOperands& operands) const override {
    const MatmulProblem& problem = product_.problem;
    Device& device = product_.handles->device();
    if (product_.bias_fused) product_.set_bias(operands.bias);
    const float beta = problem.addend ? 1 : 0;
    check_cublas(
        cublasLtMatmul(product_.handles->current(), product_.operation.get(), &problem.alpha,
                       ColumnMajorProduct::left_of(operands), product_.left.get(),
                       ColumnMajorProduct::right_of(operands), product_.right.get(), &beta,
                       problem.addend ? operands.addend : operands.c, product_.result.get(),
                       operands.c, product_.result.get(), &choice_.algo,
                       workspace_bytes() > 0 ? operands.workspace : nullptr, workspace_bytes(),
                       static_cast<cudaStream_t>(device.stream())),
        "multiply");
    if (problem.bias && !product_.bias_fused) {
      add_epilogue(device, {{operands.c, problem.output_type},
                            nullptr,
                            operands.bias,
                            problem.batch,
                            problem.m,
                            problem.n,
                            problem.c});
    }
  }

 private:
  CublasProduct product_;
  cublasLtMatmulHeuristicResult_t choice_;
};

// In bytes, what divides the address of every row of every matrix of the batch.
uint32_t row_alignment(const MatmulProblem& problem, const MatrixLayout& layout, DType type) {
  const auto element = static_cast<int64_t>(size_of(type));
  const int64_t step = std::gcd(layout.row_stride, problem.batch > 1 ? layout.batch_stride : 0);
  return greater(element, std::gcd(int64_t{problem.alignment}, step * element));
}

std::shared_ptr<cublasLtMatmulPreferenceOpaque_t> describe_limits(const MatmulProblem& problem) {
  cublasLtMatmulPreference_t created = nullptr;
  check_cublas(cublasLtMatmulPreferenceCreate(&created), "describe its limits");
  std::shared_ptr<cublasLtMatmulPreferenceOpaque_t> limits(created,
                                                           cublasLtMatmulPreferenceDestroy);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    set_cublas(cublasLtMatmulPreferenceSetAttribute, limits, attribute, value);
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kCublasWorkspaceLimit);
  // The other ways of splitting a long sum round each part to the output's type.
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  const uint32_t result_alignment = row_alignment(problem, problem.c, problem.output_type);
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
      row_alignment(problem, problem.b, problem.input_type));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
      row_alignment(problem, problem.a, problem.input_type));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, result_alignment);
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, result_alignment);
  return limits;
}

// The type of `value` must have the documented size.
template <class Value>
Value setting_of(const cublasLtMatmulAlgo_t& algorithm,
                 cublasLtMatmulAlgoConfigAttributes_t setting, Value value) {
  size_t written = 0;
  check_cublas(
      cublasLtMatmulAlgoConfigGetAttribute(&algorithm, setting, &value, sizeof value, &written),
      "describe an algorithm");
  return value;
}

CublasSetting describe_setting(const cublasLtMatmulAlgo_t& algorithm) {
  const auto attribute = [](cudaDeviceAttr wanted) {
    int index = 0;
    int value = 0;
    check(cudaGetDevice(&index), "name the current GPU");
    check(cudaDeviceGetAttribute(&value, wanted, index), "describe the GPU");
    return value;
  };
  // Any other shape, the automatic one included, may have four blocks or more.
  const std::map<int, int> small_clusters = {{CUBLASLT_CLUSTER_SHAPE_1x1x1, 1},
                                             {CUBLASLT_CLUSTER_SHAPE_2x1x1, 2},
                                             {CUBLASLT_CLUSTER_SHAPE_1x2x1, 2},
                                             {CUBLASLT_CLUSTER_SHAPE_3x1x1, 3},
                                             {CUBLASLT_CLUSTER_SHAPE_1x3x1, 3}};
  const int cluster = setting_of(algorithm, CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, uint16_t{});
  const char* share = std::getenv("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE");
  return {.version = cublasLtGetVersion(),
          .capability = 10 * attribute(cudaDevAttrComputeCapabilityMajor) +
                        attribute(cudaDevAttrComputeCapabilityMinor),
          .algorithm = setting_of(algorithm, CUBLASLT_ALGO_CONFIG_ID, int32_t{}),
          .split = setting_of(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM, int32_t{}),
          .cluster_blocks = small_clusters.contains(cluster) ? small_clusters.at(cluster) : 4,
          .has_part_of_the_card = share != nullptr && std::atof(share) < 100};
}

std::string algorithm_name(const cublasLtMatmulAlgo_t& algorithm) {
  std::string name;
  const auto add = [&](const char* label, cublasLtMatmulAlgoConfigAttributes_t setting, auto type) {
    name += fmt::format("{}{}={}", name.empty() ? "" : " ", label,
                        setting_of(algorithm, setting, type));
  };
  add("algorithm", CUBLASLT_ALGO_CONFIG_ID, int32_t{});
  add("tile", CUBLASLT_ALGO_CONFIG_TILE_ID, uint32_t{});
  add("stages", CUBLASLT_ALGO_CONFIG_STAGES_ID, uint32_t{});
  add("split", CUBLASLT_ALGO_CONFIG_SPLITK_NUM, int32_t{});
  add("reduction", CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME, uint32_t{});
  add("swizzle", CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING, uint32_t{});
  add("option", CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION, uint32_t{});
  add("inner", CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID, uint16_t{});
  add("cluster", CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, uint16_t{});
  return name;
}

std::vector<Candidate<MatmulOperands>> list_algorithms(const CublasProduct& product) {
  const MatmulProblem& problem = product.problem;
  // The heuristic reads nothing at this address: it only notes how well it is aligned.
  alignas(256) static const std::array<std::byte, 512> kAligned{};
  if (product.bias_fused) product.set_bias(&kAligned[problem.alignment]);

  // More than are timed, since on some cards the first dozens all have a known fault.
  std::array<cublasLtMatmulHeuristicResult_t, 64> results{};
  int count = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      product.handles->current(), product.operation.get(), product.left.get(), product.right.get(),
      product.result.get(), product.result.get(), describe_limits(problem).get(), results.size(),
      results.data(), &count);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return {};
  // This is how it refuses an epilogue for some combinations of types.
  if (status == CUBLAS_STATUS_INVALID_VALUE && product.bias_fused) return {};
  check_cublas(status, "list its algorithms");

  const char* suffix = problem.bias && !product.bias_fused ? " unfused" : "";
  std::vector<Candidate<MatmulOperands>> candidates;
  for (int i = 0; i < count; ++i) {
    const cublasLtMatmulHeuristicResult_t& result = results[i];
    if (result.state != CUBLAS_STATUS_SUCCESS) continue;
    if (has_known_fault(describe_setting(result.algo), problem)) continue;
    candidates.push_back({algorithm_name(result.algo) + suffix, [product, result] {
                            return std::make_shared<CublasPlan>(product, result);
                          }});
  }
  return candidates;
}

}  // namespace

std::shared_ptr<const CublasHandles> start_cublas(Device& device) {
  return std::make_shared<CublasHandles>(device, [] {
    cublasLtHandle_t handle = nullptr;
    check_cublas(cublasLtCreate(&handle), "start");
    return std::shared_ptr<cublasLtContext>(handle, cublasLtDestroy);
  });
}

Candidates<MatmulOperands> cublas_candidates(const MatmulProblem& problem, Precision precision,
                                             const std::shared_ptr<const CublasHandles>& handles) {
  const auto lister = [=](bool bias_fused) {
    return
        [=] { return list_algorithms(describe_product(problem, precision, bias_fused, handles)); };
  };
  Candidates<MatmulOperands> groups;
  // Some kernels load the bias 16 bytes at a time, whatever the heuristic was told.
  if (problem.bias && problem.alignment >= 16) groups.push_back({lister(true), 8});
  groups.push_back({lister(false), 8, /*last_resort=*/true});
  return groups;
}

}  // namespace ddpm::cuda

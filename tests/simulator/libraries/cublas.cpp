// A stand-in for cuBLASLt's matrix products: D = alpha · op(A) · op(B) + beta · C + bias.
#include <cublasLt.h>

#include "tests/simulator/libraries/products.h"

using namespace simulator;
namespace {

using Status = cublasStatus_t;
using LayoutHandle = cublasLtMatrixLayout_t;
using Offer = cublasLtMatmulHeuristicResult_t;

// All three kinds of descriptor are numbers by attribute. Each known one has its documented size.
template <class Attribute>
struct Settings : std::map<Attribute, std::pair<size_t, uint64_t>> {
  int64_t operator()(Attribute attribute) const { return this->at(attribute).second; }

  Status set(Attribute attribute, const void* value, size_t size) {
    require(this->contains(attribute) && this->at(attribute).first == size,
            "cuBLASLt: attribute {} is unknown, or has not {} bytes", +attribute, size);
    std::memcpy(&(this->at(attribute).second = 0), value, size);
    return {};
  }
};
using Layout = Settings<cublasLtMatrixLayoutAttribute_t>;
using Preference = Settings<cublasLtMatmulPreferenceAttributes_t>;
using Operation = Settings<cublasLtMatmulDescAttributes_t>;

// Read row by row, a batch of column-major matrices is the batch of their transposes.
Strided view(LayoutHandle handle, const void* address = nullptr) {
  const Layout& get = *object_of<Layout>(handle);
  const int64_t rows = get(CUBLASLT_MATRIX_LAYOUT_ROWS), leading = get(CUBLASLT_MATRIX_LAYOUT_LD);
  const int64_t type = get(CUBLASLT_MATRIX_LAYOUT_TYPE);
  require(leading >= rows, "cuBLASLt: a leading dimension is under the number of rows");
  return {address_of(address),
          number_of(type == CUDA_R_16BF, type == CUDA_R_16F),
          {get(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT), get(CUBLASLT_MATRIX_LAYOUT_COLS), rows},
          {get(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET), leading, 1}};
}

struct Product {
  Operation operation;
  Strided a, b, c, d;
  bool a_transposed = operation(CUBLASLT_MATMUL_DESC_TRANSA) != CUBLAS_OP_N;
  bool b_transposed = operation(CUBLASLT_MATMUL_DESC_TRANSB) != CUBLAS_OP_N;
  int64_t epilogue = operation(CUBLASLT_MATMUL_DESC_EPILOGUE);
  int64_t batch = d.sizes[0], n = d.sizes[1], m = d.sizes[2], k = a.sizes[a_transposed ? 2 : 1];

  void run(const Method& method, float alpha, float beta, GlobalMemory& memory) const {
    const Floats left = a.read(memory), right = b.read(memory);
    const uint64_t bias_at = operation(CUBLASLT_MATMUL_DESC_BIAS_POINTER);
    Floats result = beta != 0 ? c.read(memory) : Floats(batch * n * m), bias(m);
    if (epilogue == CUBLASLT_EPILOGUE_BIAS) bias = Strided{bias_at, d.type, {m}, {1}}.read(memory);
    for (int64_t i = 0; i < batch; ++i) {
      const float *first = &right[i * n * k], *second = &left[i * m * k];
      const Floats sums = method.multiply(n, m, k, {first, first + n * k}, b_transposed,
                                          {second, second + m * k}, a_transposed);
      float* out = &result[i * n * m];
      for (int64_t j = 0; j < n * m; ++j) out[j] = alpha * sums[j] + beta * out[j] + bias[j % m];
    }
    method.store(memory, d, std::move(result));
  }
};

struct Algorithm {
  int64_t id, alignment;
  Method method;
  int64_t unused[2] = {};
};

// The fastest first. Algorithm 66 has the fault that NVIDIA's release notes describe.
std::vector<Algorithm> offered_algorithms(const Product& product) {
  const auto& [operation, a, b, c, d, a_turned, b_turned, epilogue, batch, n, m, k] = product;
  require(a.sizes == std::vector{batch, a_turned ? m : k, a_turned ? k : m} && c.sizes == d.sizes &&
              b.sizes == std::vector{batch, b_turned ? k : n, b_turned ? n : k},
          "cuBLASLt: the matrices' sizes do not fit");
  require(a.type == b.type && c.type == d.type && (a.type == d.type || !d.type) &&
              (epilogue == CUBLASLT_EPILOGUE_BIAS || epilogue == CUBLASLT_EPILOGUE_DEFAULT),
          "cuBLASLt: unknown types or epilogue");
  const bool is_old = card().capability < 80;
  if ((a.type == kBf16 && is_old) || (epilogue == CUBLASLT_EPILOGUE_BIAS && batch > 1)) return {};
  const int64_t sums = operation(CUBLASLT_MATMUL_DESC_COMPUTE_TYPE);
  const bool tf32 = sums == CUBLAS_COMPUTE_32F_FAST_TF32 && !is_old;
  std::vector<Algorithm> all;
  if (planted_flaw() != kNoFlaw) all.push_back({99, 1, {16, 1, 0, false, planted_flaw()}});
  if (card().capability == 90 && (tf32 || a.type)) {
    all.push_back({66, 1, {3, 2, 1024, tf32, k / 3 % 8 == 0 ? kNoRemainder : kNoFlaw}});
  }
  // It keeps both parts of each sum there.
  all.insert(all.end(),
             {{21, 16, {2, 3, static_cast<uint64_t>(8 * batch * m * n), tf32}}, {0, 1, {1, 9}}});
  return all;
}

}  // namespace

size_t cublasLtGetVersion() { return loaded_version("cublas", CUBLAS_VERSION); }
const char* cublasLtGetStatusString(Status /*status*/) { return "not supported"; }
Status cublasLtCreate(cublasLtHandle_t* handle) { return create_library<Status>(handle); }
Status cublasLtDestroy(cublasLtHandle_t handle) { return destroy<Library, Status>(handle); }

Status cublasLtMatrixLayoutCreate(LayoutHandle* handle, cudaDataType type, uint64_t rows,
                                  uint64_t columns, int64_t leading) {
  require(type == CUDA_R_32F || type == CUDA_R_16BF || type == CUDA_R_16F, "unknown matrix type");
  create<Layout>(handle).insert({{CUBLASLT_MATRIX_LAYOUT_TYPE, {4, type}},
                                 {CUBLASLT_MATRIX_LAYOUT_ROWS, {8, rows}},
                                 {CUBLASLT_MATRIX_LAYOUT_COLS, {8, columns}},
                                 {CUBLASLT_MATRIX_LAYOUT_LD, {8, leading}},
                                 {CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, {4, 1}},
                                 {CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, {8, 0}}});
  return {};
}
Status cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* handle, cublasComputeType_t sums,
                                cudaDataType scale) {
  const bool is_known = sums == CUBLAS_COMPUTE_32F || sums == CUBLAS_COMPUTE_32F_FAST_TF32;
  require(is_known && scale == CUDA_R_32F, "cuBLASLt: unknown type of sums");
  create<Operation>(handle).insert({{CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, {4, sums}},
                                    {CUBLASLT_MATMUL_DESC_TRANSA, {4, CUBLAS_OP_N}},
                                    {CUBLASLT_MATMUL_DESC_TRANSB, {4, CUBLAS_OP_N}},
                                    {CUBLASLT_MATMUL_DESC_EPILOGUE, {4, CUBLASLT_EPILOGUE_DEFAULT}},
                                    {CUBLASLT_MATMUL_DESC_BIAS_POINTER, {8, 0}},
                                    {CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, {4, 0}}});
  return {};
}

constexpr std::array kAlignments = {
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};
Status cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* handle) {
  auto& limits = create<Preference>(handle);
  limits[CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES] = {8, 0};
  limits[CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK] = {4, CUBLASLT_REDUCTION_SCHEME_MASK};
  for (const auto alignment : kAlignments) limits[alignment] = {4, 256};
  return {};
}

#define DESCRIPTOR_CALLS(Name, Object)                                               \
  Status Name##Destroy(Name##_t handle) { return destroy<Object, Status>(handle); }  \
  Status Name##SetAttribute(Name##_t handle, Object::key_type key, const void* from, \
                            size_t size) {                                           \
    return object_of<Object>(handle)->set(key, from, size);                          \
  }
DESCRIPTOR_CALLS(cublasLtMatrixLayout, Layout)
DESCRIPTOR_CALLS(cublasLtMatmulDesc, Operation)
DESCRIPTOR_CALLS(cublasLtMatmulPreference, Preference)

Status cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation,
                                      LayoutHandle a, LayoutHandle b, LayoutHandle c,
                                      LayoutHandle d, cublasLtMatmulPreference_t preference,
                                      int most, Offer offers[], int* count) {
  const Product product = {*object_of<Operation>(operation), view(a), view(b), view(c), view(d)};
  const Preference& limit = *object_of<Preference>(preference);
  *count = 0;
  for (const Algorithm& each : offered_algorithms(product)) {
    const uint64_t room = limit(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
    bool fits = *count < most && each.method.workspace <= room;
    for (const auto alignment : kAlignments) fits &= each.alignment <= limit(alignment);
    if (fits)
      offers[(*count)++] = {std::bit_cast<cublasLtMatmulAlgo_t>(each), each.method.workspace};
  }
  return *count > 0 ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

Status cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t* opaque,
                                            cublasLtMatmulAlgoConfigAttributes_t attribute,
                                            void* value, size_t size, size_t* written) {
  const auto algorithm = std::bit_cast<Algorithm>(*opaque);
  int64_t answer = attribute == CUBLASLT_ALGO_CONFIG_ID ? algorithm.id : 0;
  if (attribute == CUBLASLT_ALGO_CONFIG_SPLITK_NUM) answer = algorithm.method.parts;
  *written = attribute >= CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID ? 2 : 4;
  require(size == *written, "cuBLASLt: this setting of an algorithm has {} bytes", *written);
  std::memcpy(value, &answer, size);
  return {};
}

Status cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void* alpha,
                      const void* a, LayoutHandle of_a, const void* b, LayoutHandle of_b,
                      const void* beta, const void* c, LayoutHandle of_c, void* d,
                      LayoutHandle of_d, const cublasLtMatmulAlgo_t* opaque, void* workspace,
                      size_t room, cudaStream_t stream) {
  const Product product = {*object_of<Operation>(operation), view(of_a, a), view(of_b, b),
                           view(of_c, c), view(of_d, d)};
  const auto algorithm = std::bit_cast<Algorithm>(*opaque);
  require(room >= algorithm.method.workspace, "cuBLASLt: the workspace is too small");
  for (const auto& [address, type, sizes, strides] : {product.a, product.b, product.c, product.d}) {
    require((address | (strides[0] | strides[1]) * (type ? 2 : 4)) % algorithm.alignment == 0,
            "misaligned: a matrix, for cuBLASLt's algorithm {}", algorithm.id);
  }
  const float scale = *static_cast<const float*>(alpha), kept = *static_cast<const float*>(beta);
  const auto run = [=](GlobalMemory& memory, Counts& counts) {
    algorithm.method.start(memory, address_of(workspace));
    product.run(algorithm.method, scale, kept, memory);
    counts.flops =
        2 * product.batch * product.m * product.n * product.k * algorithm.method.slowness;
  };
  object_of<Library>(handle)->check_card();
  enqueue(stream, {"cublasLtMatmul", run});
  return {};
}

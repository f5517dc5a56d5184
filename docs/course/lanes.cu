// Asks ldmatrix which lane of a warp gets each value of a 16 × 16 block, and draws the answer as
// SVG.
#include <cstdio>

__global__ void find_owners(int* owners) {
  __shared__ __align__(16) unsigned short block[16 * 16];
  const int lane = threadIdx.x;
  for (int i = lane; i < 16 * 16; i += 32) block[i] = i;
  __syncwarp();
  const auto row =
      static_cast<unsigned>(__cvta_generic_to_shared(block + lane % 16 * 16 + lane / 16 * 8));
  unsigned pairs[4];
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
               : "r"(row)
               : "memory");
  for (const unsigned pair : pairs) owners[pair & 0xffff] = owners[pair >> 16] = lane;
}

int main() {
  int* owners;
  cudaMallocManaged(&owners, 16 * 16 * sizeof(int));
  find_owners<<<1, 32>>>(owners);
  cudaDeviceSynchronize();
  puts(
      "<svg xmlns='http://www.w3.org/2000/svg' width='384' height='384' font-family='sans-serif' "
      "font-size='12' text-anchor='middle'>");
  for (int i = 0; i < 16 * 16; ++i) {
    const int x = i % 16 * 24, y = i / 16 * 24, lane = owners[i];
    printf("<rect x='%d' y='%d' width='24' height='24' fill='hsl(%d,70%%,%d%%)'/>", x, y,
           lane / 4 * 45, 88 - lane % 4 * 7);
    printf("<text x='%d' y='%d'>%d</text>\n", x + 12, y + 16, lane);
  }
  puts("</svg>");
}

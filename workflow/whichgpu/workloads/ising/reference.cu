// One iteration of the published scheme: an int32 image, a thread for each pair of pixels, uniforms from
// outside, and float32 logarithms and exponentials for every level. Shared memory holds the block's pixels
// with a border of one, then each thread's weights.

constexpr int MISSING = -1;  // a neighbour beyond the image's edge

extern __shared__ int on_chip[];

extern "C" __global__ void redraw(int* image, const float* rates, const float* uniforms, int height,
                                  int width, int levels, float gamma, int colour, int blocks_across) {
  const int threads = blockDim.x * blockDim.y, thread = threadIdx.y * blockDim.x + threadIdx.x;
  const int top = blockIdx.x / blocks_across * blockDim.y, left = blockIdx.x % blocks_across * 2 * blockDim.x;
  const int pitch = 2 * blockDim.x + 2, patch_rows = blockDim.y + 2;
  for (int row = threadIdx.y; row < patch_rows; row += blockDim.y) {
    for (int column = threadIdx.x; column < pitch; column += blockDim.x) {
      int i = top + row - 1, j = left + column - 1;
      bool inside = i >= 0 && i < height && j >= 0 && j < width;
      on_chip[row * pitch + column] = inside ? image[i * width + j] : MISSING;
    }
  }
  __syncthreads();

  const int i = top + threadIdx.y, j = left + 2 * threadIdx.x + ((i + colour) & 1);
  if (i >= height || j >= width) return;
  const int* here = on_chip + (i - top + 1) * pitch + j - left + 1;
  const int neighbours[4] = {here[-pitch], here[pitch], here[-1], here[1]};
  float* weights = (float*)(on_chip + patch_rows * pitch) + thread;

  const float log_rate = logf(rates[i * width + j]);
  // Strains count from their least, and logarithms from their greatest, or high rates would overflow.
  int count = 0, sum = 0;
  for (int neighbour : neighbours) {
    count += neighbour != MISSING;
    sum += max(neighbour, 0);
  }
  const int nearest = (int)(__fdividef(sum, max(count, 1)) + 0.5f);
  float peak = -3e38f;
  for (int k = 0; k < levels; ++k) {
    int strain = (count * (k + nearest) - 2 * sum) * (k - nearest);
    weights[k * threads] = k * log_rate - lgammaf(k + 1.0f) - gamma * strain;
    peak = fmaxf(peak, weights[k * threads]);
  }
  float total = 0;
  for (int k = 0; k < levels; ++k) {
    weights[k * threads] = expf(weights[k * threads] - peak);
    total = __fadd_rn(total, weights[k * threads]);  // never fused, so that the sum below repeats it exactly
  }

  // The total itself stays out of reach, so rounding can't select a level of no weight.
  const float target = fminf(uniforms[blockIdx.x * threads + thread], 0.99999994f) * total;
  int level = 0;
  for (float cumulative = weights[0]; cumulative <= target && level < levels - 1;)
    cumulative += weights[++level * threads];
  image[i * width + j] = level;
}

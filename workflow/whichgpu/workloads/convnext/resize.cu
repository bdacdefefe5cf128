// Resizes, crops and normalises a batch of decoded images of any sizes, one thread an output pixel.
// The filter is Pillow's bilinear one, which widens as an image shrinks so that nothing aliases.

#ifndef SIZE
#define SIZE 224
#endif

struct Source {
    const unsigned char* planes;  // red, green and blue, each height x width
    long long height, width, resized_height, resized_width, top, left;
};

// The source pixels [first, end) that one output row or column draws on.
struct Span {
    float centre, radius;
    int first, end;

    __device__ Span(int position, int size, int resized) {
        const float scale = (float)size / resized;
        centre = (position + 0.5f) * scale;
        radius = fmaxf(scale, 1.0f);
        first = max((int)(centre - radius + 0.5f), 0);
        end = min((int)(centre + radius + 0.5f), size);
    }
    __device__ float weight(int pixel) const { return fmaxf(radius - fabsf(pixel + 0.5f - centre), 0.0f); }
};

// `normal` holds three means and three deviations. `out` is batch x SIZE x SIZE x 3.
extern "C" __global__ void resize_and_crop(const Source* sources, const float* normal, float* out) {
    const int pixel = blockIdx.x * blockDim.x + threadIdx.x;
    if (pixel >= SIZE * SIZE) return;
    const Source source = sources[blockIdx.y];
    const Span rows(source.top + pixel / SIZE, source.height, source.resized_height);
    const Span columns(source.left + pixel % SIZE, source.width, source.resized_width);
    const int width = source.width, plane = source.height * source.width;

    float sums[3] = {}, total = 0.0f;
    for (int y = rows.first; y < rows.end; ++y) {
        for (int x = columns.first; x < columns.end; ++x) {
            const float weight = rows.weight(y) * columns.weight(x);
            total += weight;
#pragma unroll
            for (int c = 0; c < 3; ++c) sums[c] += weight * source.planes[c * plane + y * width + x];
        }
    }
    out += ((long long)blockIdx.y * SIZE * SIZE + pixel) * 3;
#pragma unroll
    for (int c = 0; c < 3; ++c) out[c] = (sums[c] / (255.0f * total) - normal[c]) / normal[3 + c];
}

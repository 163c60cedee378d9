# The shapes of real operators, which take the fast paths that random formulas seldom reach.
# Tensors are float32 unless a dtype follows. `most` lists the largest A, B and C of some calls.
# On small whole numbers each result is exact, in any order of summing.

padded_stencil:
  most: [[3, 70, 300], [40, 40, 40]]
  inputs: {x: [A, B, C], w: [A, 3, 3]}
  outputs: {y: [A, (B - 1) // stride + 1, (C - 1) // stride + 1]}
  locals: {p: [A, B + 2, C + 2]}
  compute: |
    p[a, i, j] = x[a, i - 1, j - 1] if 1 <= i <= B and 1 <= j <= C else 0
    y[a, i, j] = sum(p[a, i * stride + r, j * stride + s] * w[a, r, s] for r in range(3) for s in range(3))

clamped_stencil:
  most: [[130, 300, 1], [3, 5000, 1]]
  inputs: {x: [A, B, uint8]}
  outputs: {y: [A, B, int16]}
  compute: |
    y[i, j] = sum((r - s + 1) * x[clip(i + r - 2, 0, A - 1), clip(j + s - 1, 0, B - 1)] for r in range(5) for s in range(3))

separable_blur:
  most: [[130, 300, 1]]
  inputs: {x: [A, B]}
  outputs: {y: [A, B]}
  compute: |
    t[i, j] = (x[i, j - 1] if j > 0 else 0) + 2 * x[i, j] + (x[i, j + 1] if j + 1 < B else 0)
    y[i, j] = (t[i - 1, j] if i > 0 else 0) + 2 * t[i, j] + (t[i + 1, j] if i + 1 < A else 0)

padded_max_pool:
  most: [[3, 70, 130]]
  inputs: {x: [A, B, C]}
  outputs: {y: [A, (B + 1) // 2, (C + 1) // 2]}
  compute: |
    y[a, i, j] = max(x[a, 2 * i + r, 2 * j + s] for r in range(-1, 2) for s in range(-1, 2) if 0 <= 2 * i + r < B and 0 <= 2 * j + s < C)

dilated_convolution:
  most: [[20, 20, 300]]
  inputs: {x: [B, C], w: [A, B, 3]}
  outputs: {y: [A, C]}
  compute: |
    y[o, t] = sum(w[o, c, r] * (x[c, t + r * stride + shift] if 0 <= t + r * stride + shift < C else 0) for c in B for r in range(3))

convolution_in_blocks:
  most: [[35, 35, 20]]
  inputs: {x: [2, B, 5, C, NC1HWC0], w: [A, B, 3]}
  outputs: {y: [2, A, 5, C, NHWC]}
  compute: |
    y[n, o, h, q] = sum(w[o, c, s] * x[n, c, h, q + s] for c in B for s in range(3) if q + s < C)

batched_product:
  most: [[70, 70, 70], [9, 2300, 20]]
  inputs: {a: [..., A, B], b: [B, C], bias: [C]}
  outputs: {y: [..., A, C]}
  compute: |
    y[..., i, j] = max(sum(a[..., i, k] * b[k, j] for k in B) + bias[j], 0)

transposed_product:
  most: [[130, 130, 130], [2, 2300, 70], [300, 5, 3]]
  inputs: {a: [A, B, bfloat16], b: [C, B, int8]}
  outputs: {y: [A, C]}
  compute: |
    y[i, j] = sum(a[i, k] * b[j, k] for k in B)

causal_attention:
  most: [[70, 20, 20]]
  inputs: {q: [A, B], k: [A, B], v: [A, C]}
  outputs: {y: [A, C]}
  compute: |
    score[i, j] = sum(q[i, d] * k[j, d] for d in B)
    peak[i] = max(score[i, j] for j in range(i + 1))
    y[i, d] = sum(max(score[i, j] - peak[i] + 9, 0) * v[j, d] for j in range(i + 1))

nearest:
  most: [[300, 3, 70], [70, 130, 70]]
  inputs: {p: [A, B], c: [C, B]}
  outputs: {label: [A, int32], best: [A]}
  compute: |
    label[i], best[i] = argmin((j, sum(abs(p[i, d] - c[j, d]) for d in B)) for j in C)

middle_axis:
  most: [[3, 130, 1500], [2, 2900, 70], [70, 5, 9]]
  inputs: {x: [A, B, C]}
  outputs: {y: [A, B, C], at: [A, C, int64]}
  compute: |
    at[a, j], peak[a, j] = argmax((k, x[a, k, j]) for k in B)
    total[a, j] = sum(x[a, k, j] - peak[a, j] for k in B)
    y[a, i, j] = x[a, i, j] + total[a, j]

row_statistics:
  most: [[5000, 20, 1], [9, 70000, 1], [300, 300, 1]]
  inputs: {x: [A, B, float16], g: [B]}
  outputs: {y: [A, B], at: [A, int64]}
  compute: |
    at[i], low[i] = argmin((k, x[i, k]) for k in B)
    spread[i] = sum((x[i, k] - low[i]) ** 2 for k in B)
    y[i, j] = (x[i, j] - low[i]) * g[j] + spread[i]

whole_array:
  most: [[1500, 300, 1], [2, 300000, 1]]
  inputs: {x: [A, B, float64]}
  outputs: {at: [int64], total: [float64]}
  compute: |
    at, _ = argmax((i * B + j, x[i, j]) for i in A for j in B)
    total = sum(x[i, j] for i in A for j in B)

planes_from_pixels:
  most: [[5, 70, 70], [40, 9, 40]]
  inputs: {x: [2, A, B, C, uint8, NHWC], mean: [A]}
  outputs: {y: [2, A, B, C, NCHW]}
  compute: |
    y[n, c, h, w] = (x[n, c, h, w] - mean[c]) * scale

pixels_from_planes:
  most: [[5, 70, 70]]
  inputs: {x: [A, B, C]}
  outputs: {y: [B, C, A, uint8]}
  compute: |
    y[h, w, c] = x[c, h, w] * 80

interleaved_pairs:
  most: [[40, 130, 1]]
  inputs: {x: [A, 2 * B], c: [A, B]}
  outputs: {y: [A, 2 * B]}
  compute: |
    y[i, j] = x[i, j] * c[i, j // 2] + (x[i, j - 1] if j % 2 == 1 else -x[i, j + 1])

joined_and_upsampled:
  most: [[20, 70, 70]]
  inputs: {a: [A, B], b: [A, C]}
  outputs: {y: [2 * A, B + C]}
  compute: |
    y[i, j] = a[i // 2, j] if j < B else b[i // 2, j - B]

groups_of_planes:
  most: [[9, 5, 130]]
  inputs: {x: [3 * A, B, C]}
  outputs: {y: [3 * A, B, C]}
  locals: {total: [A]}
  compute: |
    total[g] = sum(x[3 * g + c, h, w] for c in range(3) for h in B for w in C)
    y[c, h, w] = x[c, h, w] - total[c // 3]

ragged_bags:
  most: [[70, 70, 130]]
  inputs: {table: [B, C], ids: [A, 4, int64], lengths: [A, uint8]}
  outputs: {y: [A, C]}
  compute: |
    y[b, d] = sum(table[ids[b, k] % B, d] for k in range(min(lengths[b], 4)))

beyond_the_cache:
  most: [[2900, 2900, 1], [3, 3000000, 1]]
  inputs: {x: [A, B, int8], b: [B]}
  outputs: {y: [A, B], z: [B, A]}
  compute: |
    y[i, j] = x[i, j] + b[j]
    z[j, i] = x[i, j]

same_in_every_lane:
  most: [[70, 35, 35]]
  inputs: {x: [A, B, C]}
  outputs: {count: [A], y: [B, A, 2, bfloat16]}
  compute: |
    count[i] = sum(1 for k in C)
    y[h, i, 0], y[h, i, 1] = 1, 2

split_sum_beside_a_constant:
  most: [[9, 9, 1]]
  inputs: {x: [..., A, uint16], w: [B]}
  outputs: {y: [..., float16], z: [...]}
  compute: |
    y[...], z[...] = sum(float32(x[..., k] % 7) for k in A), 1
  schedule: |
    z.split(k, outer, inner, 3)

sum_outside_its_axis:
  most: [[70, 35, 1]]
  inputs: {x: [A, B, A, uint8]}
  outputs: {y: [A, B, uint8]}
  compute: |
    y[h, i] = sum(x[k, i, h] ^ B for k in A)
  schedule: |
    y.reorder(k, i)

rows_over_a_tiny_divisor:
  most: [[70, 300, 1], [9, 5000, 1]]
  inputs: {x: [..., A, B]}
  outputs: {y: [..., A, B]}
  compute: |
    unit[..., i] = float32(2.0 ** -130 if max(x[..., i, k] for k in B) > x[..., i, 0] else 4)
    y[..., i, j] = x[..., i, j] * unit[..., i] / unit[..., i]

rows_kept_between_passes:
  most: [[70, 300, 1], [9, 5000, 1]]
  inputs: {x: [A, B]}
  outputs: {y: [A, B]}
  compute: |
    e[i, j] = exp2(x[i, j])
    total[i] = sum(e[i, k] for k in B)
    y[i, j] = e[i, j] + total[i] + (x[i, j - 1] if j > 0 else 0)

small_integers_in_bursts:
  most: [[9, 3000, 70], [3, 70000, 3]]
  inputs: {a: [A, B, int16], b: [B, C, int8]}
  outputs: {y: [A, C, int64], rows: [A, int64]}
  compute: |
    y[i, j] = sum(a[i, k] * b[k, j] for k in B)
    rows[i] = sum(a[i, k] * 1000 for k in B if a[i, k] != 2)

several_folds_of_a_row:
  most: [[70, 300, 1]]
  inputs: {x: [A, B, float64]}
  outputs: {high: [A, float64], low: [A, float64], first: [A, int64], last: [A, int64]}
  compute: |
    high[i], low[i] = max(x[i, k] for k in B), -max(-x[i, k] for k in B)
    first[i], _ = argmax((k, x[i, k]) for k in B)
    last[i], _ = argmax((k, x[i, B - 1 - k]) for k in B)

groups_of_channels:
  most: [[3, 100, 70], [2, 1100, 300]]
  inputs: {x: [A, B, C]}
  outputs: {y: [A, B, C], peak: [A, stride]}
  locals: {total: [A, stride + 1]}
  compute: |
    K = C // stride
    total[a, g] = sum(x[a, p, g * K + k] * (k + g) for k in K for p in B if g < stride)
    peak[a, g] = max(x[a, p, g * K + k] - total[a, g] for p in B for k in K)
    y[a, p, c] = x[a, p, c] - total[a, min(c // max(K, 1), stride)]

scales_by_group:
  most: [[3, 40, 70]]
  inputs: {x: [A, B, C], w: [A, C]}
  outputs: {y: [A, B, C]}
  compute: |
    y[a, p, c] = x[a, p, c] * w[a, c // stride]

blocks_to_planes:
  most: [[3, 40, 140]]
  inputs: {x: [A, B, C]}
  outputs: {y: [4 * A, B // 2, C // 2], z: [3 * A, B, C // 3]}
  compute: |
    y[c, i, j] = x[c // 4, 2 * i + c // 2 % 2, 2 * j + c % 2]
    z[c, i, j] = x[c // 3, i, 3 * j + c % 3] + c

picked_rows_in_several_passes:
  most: [[40, 30, 300], [3, 5, 3000]]
  inputs: {x: [A, C], ids: [B, uint8]}
  outputs: {y: [B, C]}
  compute: |
    z[b, c] = x[ids[b] % A, c] + c if A > 0 else 0
    low[b] = sum(z[b, k] for k in C)
    high[b] = sum(abs(z[b, k]) if z[b, k] > low[b] else 1 for k in C)
    y[b, c] = z[b, c] + high[b]

groups_on_their_own_axis:
  most: [[70, 9, 20], [300, 3, 80]]
  inputs: {x: [2, A, B, C], w: [B, C]}
  outputs: {y: [2, A, B, C], peak: [2, B], first: [2, C]}
  compute: |
    total[n, g] = sum(x[n, p, g, k] * w[g, k] for p in A for k in C)
    peak[n, g] = max(x[n, p, g, k] - total[n, g] for k in C for p in A)
    first[n, k] = sum(x[n, 0, g, k] for g in B)
    y[n, p, g, k] = x[n, p, g, k] * w[g, k] - total[n, g] + g

square_groups_transposed:
  most: [[70, 20, 1]]
  inputs: {x: [A, B, B]}
  outputs: {y: [A, B, B]}
  compute: |
    total[g] = sum(x[p, g, k] for p in A for k in B)
    y[p, g, k] = x[p, k, g] - total[g]

groups_of_ten:
  most: [[70, 20, 1]]
  inputs: {x: [A, B, 10, int16]}
  outputs: {y: [A, B, 10]}
  compute: |
    low[g] = min(x[p, g, k] for p in A for k in range(10))
    y[p, g, k] = x[p, g, k] - low[g]

complex_rows:
  most: [[20, 300, 1]]
  inputs: {a: [A, B, 2], b: [B, 2]}
  outputs: {y: [A, B, 2]}
  compute: |
    y[n, f, 0] = a[n, f, 0] * b[f, 0] - a[n, f, 1] * b[f, 1]
    y[n, f, 1] = a[n, f, 0] * b[f, 1] + a[n, f, 1] * b[f, 0]

windows_with_channels_last:
  most: [[12, 24, 40]]
  inputs: {x: [A, B, C], w: [5, 5, C]}
  outputs: {y: ["max(A - 4, 0)", "max(B - 4, 0)", C], top: ["max(A - 4, 0)", "max(B - 4, 0)", C]}
  compute: |
    y[i, j, c], top[i, j, c] = (
        sum(x[i + r, j + s, c] * w[r, s, c] for r in range(5) for s in range(5)),
        max(x[i + r, j + s, c] for r in range(2) for s in range(3)))

tables_of_narrow_elements:
  most: [[9, 300, 1]]
  inputs: {x: [A, B, uint8], bytes: [A, 256, int8], halves: [256, float16]}
  outputs: {y: [A, B, int8], z: [A, B]}
  compute: |
    y[a, i], z[a, i] = bytes[a, x[a, i] * 61 & 255], halves[255 - x[a, i]]

merged_heads:
  most: [[9, 20, 70], [70, 5, 3]]
  inputs: {x: [A, B, C], w: [C], s: [A]}
  outputs: {y: [B, A * C], top: [B]}
  compute: |
    t[n, q] = x[q // C, n, q % C] * w[q % C] + s[q // C] + q
    top[n] = sum(t[n, q] for q in range(A * C))
    y[n, q] = t[n, q] - top[n]
  locals: {t: [B, A * C]}

patches_in_rows:
  most: [[4, 40, 60]]
  inputs: {x: [A, B, C, uint8]}
  outputs: {y: [(B // 7) * (C // 7), A * 49]}
  compute: |
    y[p, q] = x[q // 49, p // (C // 7) * 7 + q % 49 // 7, p % (C // 7) * 7 + q % 7]

shuffled_by_any_factor:
  most: [[20, 6, 70]]
  inputs: {x: [A, B, C]}
  outputs: {y: [A // (stride * stride), stride * B, stride * C], z: [A, B, stride * C, int16]}
  compute: |
    y[c, i, j] = x[(c * stride + i % stride) * stride + j % stride, i // stride, j // stride]
    z[c, i, j] = x[c, i, j // stride] + j

clipped_picks:
  most: [[9, 6, 300]]
  inputs: {x: [A, B], at: [C, int32]}
  outputs: {y: [A, C]}
  compute: |
    y[a, c] = x[a, clip(at[c] + shift, 0, B - 1)]

folds_over_columns:
  most: [[3, 40, 2500], [20, 200, 150]]
  inputs: {x: [A, B, C], w: [A, B]}
  outputs: {y: [A, C], best: [A, int64], top: [A], size: [C]}
  compute: |
    t[a, c] = sum(x[a, b, c] * w[a, b] for b in B)
    total[a] = sum(t[a, c] for c in C)
    y[a, c] = t[a, c] - total[a]
    best[a], top[a] = argmax((c, min(x[a, b, c] + b for b in B)) for c in C)
    size[c] = x[0, 0, c] + max(sum(abs(x[0, b, k]) for b in B) for k in C)

shifted_products:
  most: [[20, 6, 200], [3, 40, 40]]
  inputs: {x: [A, B, C], w: [A, B, C]}
  outputs: {y: [9, B, C - 8], z: [B, 7, C], lags: [A, B, C]}
  compute: |
    y[d, b, c] = sum(x[a, b, c] * w[a, b, c + d] for a in A)
    z[b, d, c] = sum(abs(x[a, b, c] - (w[a, b, c - d] if c >= d else 0)) for a in A)
    lags[d, b, c] = max(x[a, b, c] + w[a, b, c + d] for a in A if c + d < C)

stored_states_under_a_split_of_one_step:
  most: [[40, 5, 1]]
  inputs: {x: [A, B, 3]}
  outputs: {y: [3]}
  compute: |
    y[h] = sum(x[a, b, h] for a in A for b in B)
  schedule: |
    y.split(h, ho, hi, 24)
    y.reorder(a, hi, b)

causal_products:
  most: [[150, 40, 20], [70, 3, 70]]
  inputs: {q: [A, B], v: [A, C]}
  outputs: {y: [A, C]}
  compute: |
    z[t, s] = min(sum(q[t, d] * q[s, d] for d in B), 9)
    y[t, c] = sum(z[t, s] * v[s, c] for s in range(t + 1))

triangle_of_long_sums:
  most: [[90, 300, 1]]
  inputs: {x: [A, B], w: [A]}
  outputs: {y: [A]}
  compute: |
    y[t] = sum(w[t] * x[s, k] for s in range(t // 2, t + 1) for k in B)

packed_weights:
  most: [[3, 20, 200], [70, 9, 30]]
  inputs: {x: [A, 2 * C], w: [B, C, uint8]}
  outputs: {y: [A, B]}
  compute: |
    y[m, n] = sum(x[m, k] * ((w[n, k // 2] >> (4 * (k % 2))) & 3) for k in range(2 * C))

gathered_channels:
  most: [[40, 130, 9]]
  inputs: {x: [A, B], w: [C], group: [B, int32]}
  outputs: {y: [A, B]}
  compute: |
    y[i, c] = x[i, c] * (w[group[c]] if 0 <= group[c] < C else 1)

best_earlier_product:
  most: [[70, 20, 1]]
  inputs: {x: [B, A], w: [A, B]}
  outputs: {y: [A]}
  compute: |
    y[t] = max(sum(x[d, t] * w[s, d] for d in B) for s in range(t + 1))

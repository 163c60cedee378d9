op: wkv
doc: RWKV's time mixing, with a running maximum to keep the exponentials in range.
inputs:
  k: {shape: [B, T, C], dtype: float32}
  v: {shape: [B, T, C], dtype: k}
  decay: {shape: [C], dtype: k}
  bonus: {shape: [C], dtype: k}
outputs:
  y: {shape: [B, T, C], dtype: k}
compute: |
  top[b, c], bottom[b, c], peak[b, c] = 0.0, 0.0, -1e30
  for t in T:
      now[b, c] = max(peak[b, c], bonus[c] + k[b, t, c])
      old[b, c], new[b, c] = exp(peak[b, c] - now[b, c]), exp(bonus[c] + k[b, t, c] - now[b, c])
      y[b, t, c] = (old[b, c] * top[b, c] + new[b, c] * v[b, t, c]) / (old[b, c] * bottom[b, c] + new[b, c])
      later[b, c] = max(peak[b, c] + decay[c], k[b, t, c])
      kept[b, c], added[b, c] = exp(peak[b, c] + decay[c] - later[b, c]), exp(k[b, t, c] - later[b, c])
      top[b, c] = kept[b, c] * top[b, c] + added[b, c] * v[b, t, c]
      bottom[b, c] = kept[b, c] * bottom[b, c] + added[b, c]
      peak[b, c] = later[b, c]

op: nms
doc: Greedy non-maximum suppression. Which boxes stay.
inputs:
  boxes: {shape: [N, 4], dtype: float32}
  scores: {shape: [N], dtype: boxes}
outputs:
  keep: {shape: [N], dtype: bool}
attrs:
  limit: {type: float, default: 0.5}
locals:
  order: {shape: [N]}
  stays: {shape: [N]}
compute: |
  order[r], _ = argsort(((k, scores[k]) for k in N), reverse=True)[r]
  box[r, c] = boxes[order[r], c]

  def area(i):
      return (box[i, 2] - box[i, 0]) * (box[i, 3] - box[i, 1])

  def overlap(i, j):
      w = max(min(box[i, 2], box[j, 2]) - max(box[i, 0], box[j, 0]), 0)
      h = max(min(box[i, 3], box[j, 3]) - max(box[i, 1], box[j, 1]), 0)
      return w * h / (area(i) + area(j) - w * h)

  stays[i] = not any(stays[j] and overlap(i, j) > limit for j in range(i))
  keep[i] = False
  keep[order[r]] = stays[r]
examples:
  - inputs: {boxes: [[0, 0, 4, 4], [0, 0, 4, 3], [5, 5, 6, 6]], scores: [0.5, 0.75, 0.25]}
    outputs: {keep: [false, true, true]}

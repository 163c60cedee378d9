op: lstm_cell
doc: The pointwise part of an LSTM step, from the input, forget, cell and output gates side by side.
inputs:
  gates: {shape: [B, 4 * H], dtype: float32}
  cell: {shape: [B, H], dtype: gates}
outputs:
  hidden: {shape: [B, H], dtype: gates}
  next_cell: {shape: [B, H], dtype: gates}
compute: |
  next_cell[b, j] = (sigmoid(gates[b, H + j]) * cell[b, j]
                     + sigmoid(gates[b, j]) * tanh(gates[b, 2 * H + j]))
  hidden[b, j] = sigmoid(gates[b, 3 * H + j]) * tanh(next_cell[b, j])

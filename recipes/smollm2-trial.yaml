# A few steps of everything, on a CPU. It shows that the code runs, and learns nothing.
model: HuggingFaceTB/SmolLM2-135M-Instruct
depth: 2
alphabet: 4
length: 6-8
eval_rows: 1

training:
  all_weights: true
  lr: 0.0001
  batch_size: 4
  accumulation: 2
  activation_checkpointing: true
  eval_every: 5
  save_every: 5
stage_one:
  steps: 5
  weight_decay: 0.0001

sample-efficiency:
  sizes: [8]
held-out-rules:
  sizes: [8]
stitching:
  arms: [anneal]
  sizes: [8]
recovery:
  arms: [anneal, document]
  sizes: [8]

# The paper's settings for MLT(5, 10): Section 3.1, and Appendices B.4, B.5 and C.
model: meta-llama/Llama-3.2-3B-Instruct
depth: 5
alphabet: 10
length: 20-40

training:
  all_weights: true
  optimizer: adamw
  beta1: 0.9
  beta2: 0.95
  lr: 0.0001
  lr_schedule: cosine
  warmup: 0.06
  batch_size: 64
  # These two are about memory alone. The batch splits over 1, 2, 4 or 8 processes.
  accumulation: 8
  activation_checkpointing: true
stage_one:
  steps: 15625 # 1,000,000 samples
  weight_decay: 0.0001

sample-efficiency:
  arms: [anneal, fixed, none, full, wrong, no-icl]
  sizes: [10000, 25000, 50000, 75000, 100000, 250000, 500000, 1000000]
held-out-rules:
  sizes: [100000]
stitching:
  arms: [anneal, fixed]
  sizes: [50000, 75000, 100000, 250000]
recovery:
  arms: [anneal, fixed, document]
  sizes: [100000, 250000, 500000]

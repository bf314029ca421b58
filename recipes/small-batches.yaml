# Stage 2 of the compact model with twice the steps, and a rate that stays high while hints go late.
sample-efficiency:
  arms: [paced, anneal, none]
  sizes: [25000]
  training:
    batch_size: 16
    lr: 0.002
    lr_schedule: trapezoid

model: HuggingFaceTB/SmolLM2-135M-Instruct
system: List the intents of the customer's message.
# Without distractors, the hints would simply be the answer.
distractors: 3
metric: set_f1
max_new_tokens: 48
epochs: 3
batch_size: 8
lr: 0.001
# To watch training by. The test folds are scored once, at the end, by wean eval.
held_out: 32

model: HuggingFaceTB/SmolLM2-135M-Instruct
prompt_format: plain
placement: inline
hint_template: " {value}"
# The model learns the rule from rows that show all four hints, and a city's zone from rows that
# hide just that one, so most of the run drops at most one hint a row.
schedule: "0:0.06,0.25:0.06,0.3:0.17,0.6:0.25,0.88:1"
optimizer: muon
lr: 0.001
lr_schedule: trapezoid
warmup: 0.02
batch_size: 16
epochs: 1
eval_every: 400

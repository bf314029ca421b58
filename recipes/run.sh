#!/bin/sh
# Every language-model experiment of the paper, from one recipe. Repeat it to continue.
set -eu
usage="usage: $0 RECIPE OUT [PROCESSES, by default one for each GPU]"
recipe=${1:?$usage} out=${2:?$usage}
processes=${3:-$(python -c 'import torch; print(torch.cuda.device_count() or 1)')}

# Stage 1 is one run, split over the processes. The rest are many runs, one in each process.
torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node "$processes" -m wean \
    mlt prepare --config "$recipe" --out "$out/prepared"
for experiment in layers sample-efficiency stitching held-out-rules recovery; do
    wean reproduce "$experiment" --config "$recipe" --model "$out/prepared" \
        --out "$out/results" --jobs "$processes"
done

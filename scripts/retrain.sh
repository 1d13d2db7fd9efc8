#!/bin/sh
# Retrain every shipped model from the public corpora, and replace exported/ with the results.
# Run it again after an interruption: it skips finished models and resumes the unfinished one.
# Arguments go to every training command, for example: scripts/retrain.sh --device cuda
set -eu
cd "$(dirname "$0")/.."
make setup

train() {
    name=$1
    shift
    if [ -e "runs/$name.run/checkpoint.pt" ]; then
        .venv/bin/python -m training.train "$@" --out "runs/$name" --resume
    elif [ ! -e "runs/$name" ]; then
        .venv/bin/python -m training.train "$@" --out "runs/$name"
    fi
    # A bare `python -m training.train` also writes to runs/, and must not be shipped by mistake.
    grep -qF -- "$1 $2 $3 $4 $5 $6" "runs/$name/manifest.json" || {
        echo "runs/$name was made by another command. Move it away first." >&2
        exit 1
    }
}

# A pass over the data is 8,271 likelihood steps.
train seq2seq --method seq2seq --network cnn-lstm --steps 29000 "$@"
train cgan --method cgan --init runs/seq2seq --steps 5000 "$@"
train aim --method aim --init runs/seq2seq --steps 5000 "$@"
train daim --method daim --init runs/seq2seq --steps 5000 "$@"
train rl-base --method seq2seq --network attention --steps 21000 "$@"
train rl-mi --method mi --init runs/rl-base --steps 600 "$@"
train rl --method rl --init runs/rl-mi --steps 750 "$@"
train chat-sft --method seq2seq --backbone HuggingFaceTB/SmolLM2-135M-Instruct --minutes 113 "$@"
train large-0 --method seq2seq --backbone HuggingFaceTB/SmolLM2-360M-Instruct --minutes 125 "$@"
.venv/bin/python -m training.critic runs/large-0 training/data/preferences*.jsonl \
    --out runs/chat-large --overwrite
train chat-daim --init runs/chat-sft --method daim --minutes 46 "$@"
train chat-rl --init runs/chat-sft --method rl --minutes 59 "$@"
train chat-sft-long --init runs/chat-sft --method seq2seq --minutes 59 "$@"

mkdir -p exported/baselines
cp -R runs/seq2seq runs/aim runs/daim runs/rl runs/chat-sft runs/chat-large runs/chat-daim \
    runs/chat-rl exported/
cp -R runs/cgan runs/rl-base runs/rl-mi runs/chat-sft-long exported/baselines/

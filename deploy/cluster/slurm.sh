#!/bin/bash
# sbatch slurm.sh train.py [ARGUMENT...]
#SBATCH --nodes=2 --ntasks-per-node=1 --gpus-per-node=8
set -euo pipefail

# A directory of your own on each node's disk, which outlives the job. The sockets go there too, so
# that your jobs on one node share a daemon even if Slurm gives each its own /tmp.
scratch=${NODE_SCRATCH:-/local/$USER}
export KERNCACHED_DATA_DIR=$scratch/kerncache-data XDG_RUNTIME_DIR=$scratch

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
srun kerncache run -- torchrun --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node auto \
  --rdzv-backend c10d --rdzv-endpoint "${nodes[0]}:29500" --rdzv-id "$SLURM_JOB_ID" "$@"

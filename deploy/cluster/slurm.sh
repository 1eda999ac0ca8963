#!/bin/bash
# sbatch slurm.sh train.py [ARGUMENT...]
#SBATCH --nodes=2 --ntasks-per-node=1 --gpus-per-node=8 --cpus-per-task=32
set -euo pipefail

# A directory that every node mounts. Through it, a job starts warm on any node.
share=${KERNCACHE_SHARE:-${SCRATCH:-$HOME}/kerncache-share}

# The one task of a node is all its ranks. Some releases of srun do not take this over from sbatch.
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-32}

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
srun kerncache run --share "$share" -- \
  torchrun --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node auto \
  --rdzv-backend c10d --rdzv-endpoint "${nodes[0]}:29500" --rdzv-id "$SLURM_JOB_ID" "$@"

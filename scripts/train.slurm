#!/bin/bash
# sbatch scripts/train.slurm DATA --out RUN [other options of `colada train`]
# One task for each GPU; colada reads the counts from SLURM. A requeued job resumes.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=12
#SBATCH --time=12:00:00
#SBATCH --requeue

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" colada train "$@"

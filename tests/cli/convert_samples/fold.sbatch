#!/bin/bash
#SBATCH --job-name=Fold_1
#SBATCH -p gpu -A lab   # the group's account
#SBATCH --time 1-12
#SBATCH -N2
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --gres=gpu:2
#SBATCH --constraint="a100|h100"
#SBATCH -o fold-%j.out

module load cuda
srun ./fold "$HOME/café"

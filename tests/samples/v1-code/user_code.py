"""The user's own code that the model beside this file was saved with."""

import torch


def too_fast(next_obs):
    return abs(next_obs[:, 2]) > 1


def schedule(remaining):
    return 1e-3 * (1 + remaining)


class Drift(torch.nn.Module):
    def __init__(self, obs_size, action_size, generator):
        super().__init__()
        self.register_buffer("change", torch.zeros(obs_size))

    def fit(self, train, holdout):
        self.change.copy_((train.next_obs - train.obs).mean(0))

    refit = fit

    def predict(self, obs, action, generator=None):
        return obs + self.change, torch.zeros(len(obs)), torch.zeros(len(obs), obs.shape[1] + 1)

"""Fit an actor and a critic to logged decisions, with optimisers that average over the ranks."""

import os

import torch
import torch.distributed as dist
from torch import nn

BUG = os.environ.get("BUG", "")
OBSERVATIONS, ACTIONS, LOGGED, BATCH_PER_RANK = 6, 4, 256, 16


def mean_over_ranks(tensor):
    dist.all_reduce(tensor)
    return tensor.div_(dist.get_world_size())


class AveragingAdam(torch.optim.Optimizer):
    """Adam that communicates inside step(), so the networks need no wrapper."""

    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                state, gradient = self.state[parameter], parameter.grad
                if not state:
                    zeros = torch.zeros_like(parameter)
                    state.update(step=0, mean=zeros, square=zeros.clone())
                if BUG != "average_the_steps":
                    mean_over_ranks(gradient)
                state["step"] += 1
                mean = state["mean"].lerp_(gradient, 0.1) / (1 - 0.9 ** state["step"])
                square = state["square"].lerp_(gradient**2, 0.01) / (1 - 0.99 ** state["step"])
                direction = mean / (square.sqrt() + 1e-5)
                if BUG == "average_the_steps":
                    mean_over_ranks(direction)
                parameter.sub_(direction, alpha=group["lr"])


def make_log():
    generator = torch.Generator().manual_seed(2)
    states = torch.randn(LOGGED, OBSERVATIONS, generator=generator)
    actions = torch.randint(ACTIONS, (LOGGED, 1), generator=generator)
    payoffs = states @ torch.randn(OBSERVATIONS, ACTIONS, generator=generator)
    return states, actions, payoffs.gather(1, actions)


def standardise(advantages):
    moments = torch.stack([advantages.mean(), advantages.square().mean()])
    if BUG != "local_advantages":
        mean_over_ranks(moments)
    return (advantages - moments[0]) / (moments[1] - moments[0] ** 2 + 1e-8).sqrt()


def main():
    dist.init_process_group("gloo")
    rank, world = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(10000 * rank)
    actor = nn.Sequential(nn.Linear(OBSERVATIONS, 32), nn.Tanh(), nn.Linear(32, ACTIONS))
    critic = nn.Sequential(nn.Linear(OBSERVATIONS, 32), nn.Tanh(), nn.Linear(32, 1))
    for network in [actor] if BUG == "critic_not_broadcast" else [actor, critic]:
        for parameter in network.parameters():
            dist.broadcast(parameter.data, src=0)
    optimizers = AveragingAdam(actor.parameters(), 3e-3), AveragingAdam(critic.parameters(), 1e-2)
    log = make_log()

    for epoch in range(2):
        order = torch.randperm(LOGGED, generator=torch.Generator().manual_seed(epoch))
        for indices in order[rank::world].split(BATCH_PER_RANK):
            states, actions, rewards = (column[indices] for column in log)
            errors = rewards - critic(states)
            # The logging policy chose uniformly, so each action had probability 1 / ACTIONS.
            ratio = actor(states).softmax(1).gather(1, actions) * ACTIONS
            advantages = standardise(errors.detach())
            gain = torch.minimum(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages)
            for optimizer, loss in zip(
                optimizers, [-gain.mean(), errors.square().mean()], strict=False
            ):
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
        value = mean_over_ranks((ratio.detach() * rewards).mean())
        if rank == 0:
            print(f"epoch {epoch}: estimated reward {value:.6f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

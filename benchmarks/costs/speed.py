"""Whole-process time and peak memory beside the peers, as Markdown tables. Linux only.

`make benchmark` installs the peers and runs every part. Each measurement is a process of its
own, one after the other, all on the same single core.
"""

import argparse
import json
import os
import pathlib
import subprocess
import sys
import tempfile
import time

import pandas as pd
import psutil
from tabulate import tabulate

ROOT = pathlib.Path(__file__).parents[2]
MIB = 2**20


def watch(command, log):
    """Runs a command. Returns its seconds and usage, and samples of the episodes in `log`."""
    samples = []
    with tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=errors)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            if log.exists() and (episodes := log.read_bytes().count(b"\n") - 1) > 0:
                cpu, memory = sum(process.cpu_times()[:2]), process.memory_info().rss
                samples.append((episodes, time.perf_counter() - start, cpu, memory))
            time.sleep(0.1)
        seconds = time.perf_counter() - start
        errors.seek(0)
        if ended[1]:
            sys.exit(f"{command} failed:\n{errors.read()[-2000:]}")
        samples = pd.DataFrame(samples, columns=["episode", "time", "cpu", "memory"])
        return seconds, ended[2], samples


def measure(*command):
    """Runs a command that writes a run folder. Returns its figures, episodes and samples."""
    with tempfile.TemporaryDirectory() as folder:
        out = pathlib.Path(folder, "run")
        seconds, usage, samples = watch([*command, "--out", out], out / "episodes.csv")
        episodes = pd.read_csv(out / "episodes.csv")
        solved = json.loads((out / "summary.json").read_text()).get("solved_episode")
    # The peer starts to learn, and so to compile, only once it has 128 transitions.
    early, late = episodes[:10], episodes[10:]
    speed = late["steps"].sum() / late["seconds"].sum()
    figures = {
        "Episodes": len(episodes),
        "Solved": "yes" if solved else "no",
        "Process, s": seconds,
        "CPU, s": usage.ru_utime + usage.ru_stime,
        "First episode at, s": samples["time"].iloc[0],
        "Compiling, s": (early["seconds"] - early["steps"] / speed).clip(lower=0).sum(),
        "Steps/s after that": speed,
        "Peak MiB": usage.ru_maxrss / 1024,
    }
    return figures, episodes, samples


def ours(agent, environment, *flags):
    return measure(sys.executable, "-m", "tfp_dprl", "run", agent, environment, *flags)


def peer_command(options, name):
    return [options.peer_python, "-m", f"benchmarks.peers.{name}"]


def cpu_per_step(episodes, samples, first, last):
    """CPU microseconds a step, over the whole episodes between those two steps of a run."""
    ends = samples.drop_duplicates("episode")
    steps = episodes["steps"].cumsum().to_numpy()[ends["episode"] - 1]
    is_inside = (first <= steps) & (steps <= last)
    if is_inside.sum() < 2:
        sys.exit(f"Too few episodes ended between steps {first:,} and {last:,}. Raise the length.")
    cpu, steps = ends["cpu"].to_numpy()[is_inside], steps[is_inside]
    return 1e6 * (cpu[-1] - cpu[0]) / (steps[-1] - steps[0])


def show(title, rows):
    lines = [{"": name} | row for name, row in rows.items()]
    print(f"\n## {title}\n\n{tabulate(lines, 'keys', 'github', ',.1f')}", flush=True)


def deep_sea(options):
    task, solving = "deep_sea:size=30", ["--until-solved", "--episodes", options.most_episodes]
    for seed in options.seeds:
        peer = [*peer_command(options, "boot_dqn"), "--size", 30, "--seed", seed]
        rows = {"bsuite's JAX BootDQN": measure(*peer, "--episodes", options.peer_episodes)[0]}
        for agent in options.agents:
            length = ["--episodes", 100] if agent in ("boot-dqn", "dqn") else solving
            rows[agent] = ours(agent, task, "--seed", seed, *length)[0]
        theirs = next(iter(rows.values()))
        for row in rows.values():
            both_solved = row["Solved"] == theirs["Solved"] == "yes"
            row["Times as fast"] = theirs["Process, s"] / row["Process, s"] if both_solved else None
        show(f"Deep Sea 30, seed {seed}", rows)


def lunar_lander(options):
    steps = options.steps
    for seed in options.seeds:
        flags = ["--seed", seed, "--steps", steps]
        runs = {
            "Stable-Baselines3's DQN": measure(
                *peer_command(options, "sb3"), "LunarLander-v3", *flags
            ),
            "dp-dqn": ours("dp-dqn", "gym:LunarLander-v3", *flags),
        }
        rows = {
            name: {
                "CPU, s": figures["CPU, s"],
                "CPU µs a step, whole process": 1e6 * figures["CPU, s"] / steps,
                "In the second half": cpu_per_step(episodes, samples, steps // 2, steps),
                "Mean return, last 20": episodes["return"][-20:].mean(),
                "Peak MiB": figures["Peak MiB"],
            }
            for name, (figures, episodes, samples) in runs.items()
        }
        show(f"LunarLander, {steps:,} steps, seed {seed}", rows)


def flat(options):
    short, long = options.length, 10 * options.length
    for seed in options.seeds:
        flags = ["--seed", seed, "--steps", long, "--checkpoint-seconds", "inf"]
        _, episodes, samples = ours("dp-dqn", options.environment, *flags)
        rows, ends = {}, episodes["steps"].cumsum()
        for first, last in [(short // 2, short), (long - short, long)]:
            inside = episodes[ends.between(first, last)]
            rows[f"Steps {first:,} to {last:,}"] = {
                "CPU µs a step": cpu_per_step(episodes, samples, first, last),
                "Steps an episode": inside["steps"].mean(),
                "MiB": samples[samples["episode"] < inside["episode"].max()]["memory"].iloc[-1]
                / MIB,
            }
        show(f"dp-dqn on {options.environment}, seed {seed}", rows)


def smc(options):
    print("\n## Logistic regression\n", flush=True)
    command = [sys.executable, "-m", "benchmarks.inference.smc_speed"]
    subprocess.run([*command, "--peer-python", options.peer_python], check=True)


def main():
    every = (deep_sea, lunar_lander, flat, smc)
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--peer-python", default=".venv-peers/bin/python")
    parser.add_argument("--peer-episodes", type=int, default=1000, help="the most it may play")
    add = parser.add_argument
    add("--most-episodes", type=int, default=2500, help="the same for our agents, in deep_sea")
    agents = ["dp-dqn", "smc-dqn", "boot-dqn", "dqn"]
    add("--agents", nargs="+", default=agents, help="in deep_sea")
    add("--seeds", type=int, nargs="+", default=[0], help="in the first three parts")
    add("--steps", type=int, default=20_000, help="in lunar_lander")
    add("--length", type=int, default=10_000, help="the steps that flat plays ten times")
    # Its episodes have one length, so the cost of each is always spread over as many steps.
    add("--environment", default="gym:benchmarks.suite.tasks:Reach-v0", help="in flat")
    options = parser.parse_args()
    paths = [str(ROOT), os.getenv("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    for name in options.only:
        parts[name](options)


if __name__ == "__main__":
    main()

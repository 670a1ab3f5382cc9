"""A flow-level simulation of a schedule, without the cost model's assumptions."""

from synth.simulator.simulation import Simulation, simulate

__all__ = ["Simulation", "simulate"]

"""The two ways to time a program."""

import time

from whichgpu.records import Check
from whichgpu.workloads.command.parameters import CommandParameters
from whichgpu.workloads.command.program import Program
from whichgpu.workloads.command.steps import NotATime, Steps
from whichgpu.workloads.contract import Context, Runner

WARMUP_STEPS = 3


class WallTimer(Runner):
    """A step is one whole run of the program."""

    def __init__(self, parameters: CommandParameters, context: Context) -> None:
        super().__init__()
        self.parameters, self.gpus = parameters, context.ranks
        self.units_per_step = context.ranks if parameters.work_grows_with_gpus else 1
        self.warmup_steps = parameters.warmup_steps or 0
        self.settings["clock"] = "wall time"

    def step(self) -> None:
        program = Program(self.parameters, self.gpus)
        try:
            for _ in program.output():
                pass
            program.require_success()
        finally:
            program.stop()

    def check(self) -> Check:
        return Check(passed=True, detail="The program ended with status 0. Its answer was not checked.")


class StepReader(WallTimer):
    """The program times its own steps, so the harness calls `read_steps` in place of `step`."""

    def __init__(self, parameters: CommandParameters, context: Context, steps: Steps) -> None:
        super().__init__(parameters, context)
        self.steps = steps
        self.settings["clock"] = "the program's own"

    def read_steps(self, seconds: float) -> tuple[list[float], float]:
        """Run it until it has shown enough. Returns each step's seconds, and when the last one arrived."""
        program = Program(self.parameters, self.gpus)
        try:
            return self._follow(program, seconds)
        except NotATime:
            raise program.failed("The pattern caught text that is not a time, such as 12.5.") from None
        finally:
            program.stop()

    def _follow(self, program: Program, seconds: float) -> tuple[list[float], float]:
        steps = self.steps
        start = arrived = time.monotonic()
        # With several ranks the newest step is not whole: a slower rank may yet print it.
        unsure = int(self.gpus > 1)
        for lines in program.output():
            for line in lines:
                before = len(steps.seconds)
                steps.read(line)
                if len(steps.seconds) > before:
                    previous, arrived = arrived, time.monotonic()
                    whole = len(steps.seconds) - unsure
                    if (
                        whole >= self.parameters.steps
                        and steps.total_s - sum(steps.seconds[whole:]) >= seconds
                    ):
                        return steps.seconds[:whole], previous if unsure else arrived
            if not steps.matches and time.monotonic() - start > self.parameters.wait_s:
                raise program.failed(f"The pattern matched no line in {self.parameters.wait_s:g} s (wait_s).")
        self._accept_early_end(program, seconds)
        return steps.seconds, arrived

    def _accept_early_end(self, program: Program, seconds: float) -> None:
        count, total_s = len(self.steps.seconds), self.steps.total_s
        program.require_success()
        if not self.steps.matches:
            raise program.failed("The program ended, and the pattern had matched no line.")
        if not count:
            raise program.failed(f"The program ended within its warm-up of {self.steps.warmup} steps.")
        if not total_s:
            raise program.failed("Every step time that the program printed was zero.")
        if count < self.parameters.steps or total_s < seconds:
            self.fallbacks.append(
                f"The program ended early: {count} steps and {total_s:.3g} s were timed, "
                f"not {self.parameters.steps} steps and {seconds:g} s."
            )

    def check(self) -> Check:
        if not self.steps.loss_finite:
            return Check(passed=False, detail="The program printed a loss that is not a finite number.")
        if "loss" in self.steps.pattern.groupindex:
            return Check(passed=True, detail="Every loss that the program printed was finite.")
        return Check(passed=True, detail="The program printed its steps. Its answer was not checked.")


def build(parameters: CommandParameters, context: Context) -> Runner:
    if reading := parameters.reading():
        warmup = WARMUP_STEPS if parameters.warmup_steps is None else parameters.warmup_steps
        return StepReader(parameters, context, Steps(*reading, warmup, context.ranks))
    return WallTimer(parameters, context)

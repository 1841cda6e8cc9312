"""Where an object should be by now: a Kalman filter that steps by time, not by frames."""

from dataclasses import dataclass
from typing import Self

# Variances. They are in the object's own size, so they hold near and far.
JITTER = 0.07**2  # of a box's centre
FIRST_SPEED = 4.0**2  # a car on a motorway covers seven of its lengths in a second
SWERVE = 0.45**2  # what a second adds to that of its speed
SWERVE_AT_SPEED = 0.15**2
JOLT_FROM, JOLT_S = 4.0**2, 0.2
CUT_SHORT = 0.85
GROWS_S, SHRINKS_S, CUT_FOLLOWS_S = 0.15, 0.4, 1.5  # how soon a box's new size is believed


@dataclass(slots=True)
class Axis:
    """Along one axis, as of the last sighting. `area` is always the object's."""

    at: float
    side: float
    variance: float
    speed_variance: float = 0.0
    speed: float = 0.0
    covariance: float = 0.0

    @classmethod
    def of(cls, at: float, side: float, length: float = 0.0) -> Self:
        """Things move fastest along their `length`. One that has none stands still."""
        return cls(at, side, JITTER * side * side, FIRST_SPEED * length * length)

    def expect(self, after_s: float, area: float) -> tuple[float, float]:
        """Its centre, and the variance of that."""
        speed = self.speed
        swerve = (SWERVE * area + SWERVE_AT_SPEED * speed * speed) * after_s
        growth = 2 * self.covariance + after_s * (self.speed_variance + swerve / 3)
        return self.at + speed * after_s, self.variance + after_s * growth

    def measure(self, at: float, side: float, expected: float) -> tuple[float, float]:
        """How far from `expected` a box puts the centre, and the variance of that measurement.

        Behind a wall or the picture's edge, a box shrinks, and only one of its ends moves on.
        """
        usual, off = self.side, at - expected
        change = (side - usual) / 2
        if side < CUT_SHORT * usual:
            return off + (
                change if off > 0 else -change
            ), JITTER * usual * usual + change * change / 4
        return off, JITTER * side * side + change * change

    def see(self, at: float, side: float, after_s: float, area: float) -> None:
        expected, spread = self.expect(after_s, area)
        off, noise = self.measure(at, side, expected)
        speed, usual, speed_variance = self.speed, self.side, self.speed_variance
        swerve = (SWERVE * area + SWERVE_AT_SPEED * speed * speed) * after_s
        covariance = self.covariance + after_s * (speed_variance + swerve / 2)
        if (jolt := off * off - JOLT_FROM * (spread + noise)) > 0:  # it stops or turns
            over_s = max(after_s, JOLT_S)
            spread, covariance = spread + jolt, covariance + jolt / over_s
            speed_variance += jolt / over_s**2
        gain, speed_gain = spread / (spread + noise), covariance / (spread + noise)
        self.at = expected + gain * off
        self.speed = speed + speed_gain * off
        self.speed_variance = speed_variance + swerve - speed_gain * covariance
        self.variance, self.covariance = gain * noise, speed_gain * noise
        within_s = (
            GROWS_S if side > usual else SHRINKS_S if side > CUT_SHORT * usual else CUT_FOLLOWS_S
        )
        self.side = usual + (side - usual) * after_s / (after_s + within_s)

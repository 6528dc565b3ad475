"""One thing that is wrong with a card. Its words are gpugate's own, so no tenant's text gets into them."""

from __future__ import annotations

from dataclasses import dataclass

RESET = "Once its jobs have ended, reset it with `nvidia-smi --gpu-reset -i {card}`, or reboot the host."
RESET_OR_REPLACE = f"{RESET} If the fault returns, have the card replaced."
REPLACE = "Have the card replaced. `nvidia-bug-report.sh` collects what its vendor will ask for."
REBOOT = "Reboot the host."
RESEAT = "Reboot the host. If it is lost again, check its power, cooling and seating."


@dataclass(frozen=True)
class Fault:
    kind: str
    cause: str
    cure: str
    # Whether new work on the card is likely to fail. Only such a fault makes it unhealthy.
    is_disabling: bool = True

    def describe(self, card: str) -> str:
        verdict = "is unhealthy" if self.is_disabling else "needs attention"
        return f"The NVIDIA card at {card} {verdict}: {self.cause}. {self.cure}"

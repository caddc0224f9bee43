"""The routes that keep studies: STOW-RS, the worklist and its page."""

from cxr_triage.api.hospital import deliveries, page, stow, worklist
from cxr_triage.api.hospital.state import lifespan

routers = [stow.router, worklist.router, deliveries.router, page.router]

__all__ = ["lifespan", "routers"]

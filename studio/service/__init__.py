"""Everything that a user can do. Pages and REST both come through here, and only through here."""

from studio.service.studio import Desk, Studio, current_desk

__all__ = ["Desk", "Studio", "current_desk"]

"""Hadoop's capacity-scheduler.xml, translated into rota's own queue file."""

from rota.formats.yarn.translation import translate

__all__ = ["translate"]

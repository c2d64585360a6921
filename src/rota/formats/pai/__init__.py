"""OpenPAI's three kinds of job file, translated into rota's own."""

from rota.formats.pai.detect import translate

__all__ = ["translate"]

from random import Random

from rota.kube.pod_log import PodLog


def test_however_answers_are_cut_and_files_rotated_nothing_is_repeated_or_lost_in_silence():
    gaps = 0
    for random in map(Random, range(300)):
        lines = [
            random.choice([b"\n", b"a b\n", b"10%\r20%\n", b"x" * 50 + b"\n"]) for _ in range(20)
        ]
        timed = [b"2026-01-01T00:00:%02d.000000000Z %s" % each for each in enumerate(lines)]
        whole = b"".join(lines)
        kept = whole[: random.choice([0, 0, 7])]
        log, first, has_gap = PodLog(len(kept)), 0, False
        for is_last in (False, False, False, True):
            answer = b"".join(timed[first:])
            answer = answer if is_last else answer[: random.randrange(len(answer))]
            log.begin()
            while answer:
                size = random.randint(1, 80)
                kept, answer = kept + log.take(answer[:size]), answer[size:]
            has_gap |= log.has_gap
            if kept and not log.held:
                first = min(19, first + random.choice([0, 0, 2]))
        gaps += has_gap
        assert kept.endswith(lines[-1])
        assert len(kept) <= len(whole)
        assert has_gap or kept == whole
    assert 0 < gaps < 150

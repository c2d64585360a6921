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
        log, first, has_gap = PodLog(len(kept), kept[:5]), 0, False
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


def answer(log, *lines):
    log.begin()
    return log.take(b"".join(b"2026-01-01T00:00:0%dZ %s\n" % each for each in lines))


def test_a_new_server_keeps_all_of_a_log_that_was_rotated_before_it_started():
    log = PodLog(1000, b"step 1\nstep 2\n")
    assert (answer(log, (1, b"step 1"), (2, b"end")), log.has_gap) == (b"step 1\nend\n", True)


def test_lines_out_of_order_and_the_kubelets_own_errors_disturb_nothing():
    log, lines = PodLog(), [(1, b"a"), (3, b"b"), (2, b"c")]
    assert answer(log, *lines) == b"a\nb\nc\n"
    assert log.take(b"failed to watch the log") == b""
    assert log.end() == "failed to watch the log"
    assert (answer(log, *lines, (4, b"d")), log.has_gap) == (b"d\n", False)


def test_a_removed_container_is_a_loss_only_if_the_answer_before_broke_off():
    removed = "unable to retrieve container logs for containerd://1"
    for broke_off in (False, True):
        answer(log := PodLog(), (1, b"a"))
        assert broke_off or log.end() == ""
        for _ in range(2):
            log.begin()
            assert (log.take(removed.encode()), log.end()) == (b"", removed * broke_off)
